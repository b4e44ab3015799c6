"""What the property tests share."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from jaxedge.hardware.folders import data_folder


def repeatable(examples):
    return settings(
        max_examples=examples, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
    )


@st.composite
def damaged(draw, content):
    """`content` with a few bytes changed, added or lost."""
    marks = st.sampled_from([bytes([mark]) for mark in b"~}'\"(),:; \n\x0009-"])
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(content)))
        lost = draw(st.sampled_from([0, 1, 1, 1, 4, len(content)]))
        content = content[:start] + draw(marks | st.binary(max_size=2)) + content[start + lost :]
    return content


@contextmanager
def sanitized(tmp_path_factory, driver, runtime_files):
    """Builds C with AddressSanitizer and UBSan. Gives a function from a line of input to the bytes of its answer."""
    folder, executable = data_folder("runtime_c"), tmp_path_factory.mktemp("sanitized") / "runtime"
    sources = [Path(__file__).with_name(driver), *(folder / name for name in runtime_files)]
    flags = ["-g", "-Wall", "-Wextra", "-Werror", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    subprocess.run(["gcc", *flags, "-iquote", folder, *sources, "-o", executable], check=True)
    with subprocess.Popen([executable], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def exchange(line):
            print(line, file=process.stdin, flush=True)
            answer = process.stdout.readline()
            assert answer.endswith("\n"), "a sanitizer stopped the runtime"
            return bytes.fromhex(answer)

        yield exchange
