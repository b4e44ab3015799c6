"""Runs the manual as a reader would: each page from top to bottom, in an empty folder that has `examples/`.

| In a page | Here |
|---|---|
| A block after "save this as `FILE`" or "write a `FILE`" | Becomes that file |
| Python | Runs, with the names of the page's earlier blocks and the usual imports |
| Python that starts with `# needs ...` | Is only parsed |
| Shell | Lines of `jaxedge`, `pytest`, `echo` and `cat` run. One that ends in `# needs ...` is only parsed |
| C | Is compiled against the header in `build/` |
| TOML | Is parsed |
| `output` | The page's commands must have printed each line. A line may be cut short, and `...` stands for any text |
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxedge
from jaxedge import cli
from support import normal

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
OTHER_FRAMEWORKS = ROOT / "docs" / "other-frameworks.md"
BLOCK = re.compile(r"(?ms)^```(\w*)\n(.*?)^```$")
SELF_CONTAINED = [page for page in PAGES if page != OTHER_FRAMEWORKS and BLOCK.search(page.read_text(encoding="utf-8"))]

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(text):
    """The language, the text, and the file that the paragraph before it names."""
    for block in BLOCK.finditer(text):
        paragraph = text[: block.start()].rstrip().rpartition("\n\n")[2]
        file = re.search(r"(?i)(?:save\sthis\sas|write\sa)\s`(\S+)`", paragraph)
        yield block[1], block[2], file and Path(file[1])


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def run_command(line):
    program, *arguments = shlex.split(line, comments=True) or [""]
    if "# needs " in line:
        if program == "jaxedge":
            cli._parser().parse_args(arguments)
    elif program == "jaxedge":
        assert cli.main(arguments) == 0, line
    elif program == "pytest":
        assert pytest.main([*arguments, "-p", "no:cacheprovider", "--import-mode=importlib"]) == 0, line
    elif program in ("echo", "cat"):
        subprocess.run(line, shell=True, check=True)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    # Commands that other tests ran in this process have left their own model.py imported.
    sys.modules.pop("model", None)
    with mock.patch.dict(os.environ, KERAS_HOME=str(tmp_path / ".keras")):
        yield tmp_path
    # The next page must import its own files.
    for file in tmp_path.glob("*.py"):
        if getattr(sys.modules.get(file.stem), "__file__", None) == str(file):
            del sys.modules[file.stem]


def follow(manual, folder):
    """Returns the names that its Python defined."""
    names = {"__name__": "manual", "jax": jax, "jnp": jnp, "np": np, "jaxedge": jaxedge}
    for number, (language, text, file) in enumerate(blocks(manual)):
        assert language, f"a block without a language is never run:\n{text}"
        # Autograph reads the source of a function from its file.
        path = folder / (file or f"block_{number}.{language}")
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
        if language == "python":
            code = compile(text, path, "exec")
            if not text.startswith("# needs "):
                exec(code, names)
        elif language == "sh":
            for line in text.replace("\\\n", "").splitlines():
                run_command(line)
        elif language == "c" and not file:
            subprocess.run(["cc", "-fsyntax-only", "-Wall", "-Wextra", "-Werror", "-I", "build", path], check=True)
        elif language == "toml":
            tomllib.loads(text)
    return names


def comparable(text):
    """The size of a rounding error depends on the processor that runs JAX."""
    return " ".join(re.sub(r"largest error \S+", "largest error", text).split())


@pytest.mark.parametrize("page", SELF_CONTAINED, ids=lambda page: page.name)
def test_the_snippets_and_commands_work(page, folder, capfd):
    manual = page.read_text(encoding="utf-8")
    follow(manual, folder)
    printed = "".join(capfd.readouterr())
    shown = [line for language, text, _ in blocks(manual) if language == "output" for line in text.splitlines()]
    stale = [line for line in shown if any(comparable(part) not in comparable(printed) for part in line.split("..."))]
    assert not stale, printed


def section(heading):
    return OTHER_FRAMEWORKS.read_text(encoding="utf-8").split(f"\n## {heading}\n")[1].partition("\n## ")[0]


@pytest.mark.parametrize("file", ["network.keras", "network.h5"])
def test_a_keras_model_gives_the_answer_of_keras(file, folder):
    os.environ["KERAS_BACKEND"] = "jax"
    import keras
    from keras import layers

    if file.endswith(".keras"):
        hidden = [layers.Conv1D(4, 3), layers.BatchNormalization(), layers.ReLU(), layers.MaxPooling1D()]
    else:
        hidden = [layers.GRU(4), layers.Dropout(0.5)]
    network = keras.Sequential([keras.Input((8, 3)), *hidden, layers.Flatten(), layers.Dense(3)])
    generator = np.random.default_rng(0)
    for weight in network.weights:
        if weight.dtype == "float32":
            weight.assign(generator.uniform(0.5 if "variance" in weight.name else -1, 1, weight.shape))
    network.save(file)

    program = follow(section("Keras").replace("network.keras", file), folder)["program"]
    x = normal(1, 8, 3, seed=1)
    np.testing.assert_allclose(program(x), network.predict(x), rtol=1e-4, atol=1e-5)


def test_an_onnx_model_gives_the_answer_of_onnx(folder):
    import onnx.parser
    from onnx.reference import ReferenceEvaluator

    # Clip, and Relu in this opset, need the two repairs that the page makes.
    network = onnx.parser.parse_model("""
        <ir_version: 7, opset_import: ["": 13]>
        network (float[1, 1, 16, 16] image) => (float[1, 3] scores) <float low = {0}, float high = {6}> {
            convolved = Conv <pads = [1, 1, 1, 1]> (image, kernel)
            clipped = Clip (convolved, low, high)
            pooled = MaxPool <kernel_shape = [4, 4], strides = [4, 4]> (clipped)
            flat = Flatten (pooled)
            hidden = Gemm (flat, first, bias)
            active = Relu (hidden)
            scores = MatMul (active, last)
        }
    """)
    for name, shape in {"kernel": (2, 1, 3, 3), "first": (32, 8), "bias": (8,), "last": (8, 3)}.items():
        network.graph.initializer.append(onnx.numpy_helper.from_array(normal(*shape), name))
    onnx.save(network, "network.onnx")

    program = follow(section("ONNX"), folder)["program"]
    x = normal(1, 1, 16, 16, seed=1)
    [expected] = ReferenceEvaluator(network).run(None, {"image": x})
    assert expected.all()
    np.testing.assert_allclose(program(x), expected, rtol=1e-4, atol=1e-5)


def test_the_pytorch_snippets_parse(folder):
    follow(section("PyTorch"), folder)


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_the_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        file, _, anchor = link.partition("#")
        destination = page.parent / file if file else page
        assert destination.exists(), link
        assert not anchor or anchor in anchors(destination), link


def test_every_flag_is_in_the_manual():
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    commands = next(action.choices for action in cli._parser()._actions if action.dest == "command")
    spellings = {tuple(action.option_strings) for command in commands.values() for action in command._actions}
    mentioned = set(re.findall(r"(?<![\w-])--?[a-z][a-z0-9-]*", manual))
    assert not [flags for flags in spellings if flags and mentioned.isdisjoint(flags)]
