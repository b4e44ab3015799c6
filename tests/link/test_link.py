"""The linker's files: header, library, description, sizes."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from handwritten import build_ir, copy
from jaxedge import device
from jaxedge.base.errors import InputError, ToolError
from jaxedge.hardware.folders import data_folder, zig_file
from jaxedge.link import load_build
from jaxedge.link.toolchain import tools

WEIGHTS = np.arange(1, 5, dtype=np.float32)


def build_weights(folder, weights=WEIGHTS, target="riscv64"):
    body = copy("%y", "@model_constants", weights.nbytes) + "ret i32 0"
    return build_ir(folder, body, {}, {"y": weights}, target, constants=weights.tobytes())


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_every_type_crosses_the_header_and_the_runner(tmp_path):
    types = [bool, *(f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)), "f2", "f4", "f8", "c8", "c16"]
    arrays = [np.arange(6).reshape(2, 3).astype(dtype) for dtype in [*types, ml_dtypes.bfloat16]]
    arrays += [np.zeros((0, 3), np.float32), np.array(7, np.int16)]
    names = ["p", "P", "MODEL_OK", "class", *(f"x{index}" for index in range(len(arrays) - 4))]
    inputs = dict(zip(names, arrays, strict=True)) | {f"state_{index}": array for index, array in enumerate(arrays)}
    outputs = {f"new_{name}": array for name, array in inputs.items()}
    body = "".join(copy(f"%new_{name}", f"%{name}", inputs[name].nbytes) for name in names) + "ret i32 0"
    state = {index: index for index in range(len(arrays), len(inputs))}
    build = build_ir(tmp_path, body, inputs, outputs, "cortex-m4f", state=state)

    for found, given in zip(device.run(build, [list(inputs.values())])[0], inputs.values(), strict=True):
        np.testing.assert_array_equal(found, given, strict=True)
    assert load_build(tmp_path) == build
    (tmp_path / "use.c").write_text(
        '#include "model.h"\ntypedef char check[sizeof(model_workspace) == 16 && MODEL_INPUT_p_DIM1 == 3 ? 1 : -1];\n'
    )
    for language, standard in (("c", "c99"), ("c++", "c++11")):
        flags = ("-Wall", "-Wextra", "-pedantic", "-Werror", "-ffreestanding", "-isystem", zig_file("lib/include"))
        tools.clang(tmp_path, build.target, "-fsyntax-only", *flags, f"-std={standard}", "-x", language, "use.c")


@pytest.mark.parametrize("target", ["host", "riscv64", "cortex-m0plus"])
def test_memory_routines_at_every_alignment(tmp_path, target):
    body = """
        %values = load <4 x i32>, ptr %case, align 4
        %to_at = extractelement <4 x i32> %values, i32 0
        %from_at = extractelement <4 x i32> %values, i32 1
        %count = extractelement <4 x i32> %values, i32 2
        %from = getelementptr i8, ptr %x, i32 %from_at
        %overlapping = getelementptr i8, ptr %moved, i32 %from_at
    """
    for name in ("copied", "moved", "filled", "cleared"):
        body += copy(f"%{name}", "%x", 200) + f"%{name}_to = getelementptr i8, ptr %{name}, i32 %to_at\n"
    body += copy("%copied_to", "%from", "%count") + copy("%moved_to", "%overlapping", "%count", "memmove")
    body += "call void @llvm.memset.p0.i32(ptr %filled_to, i8 201, i32 %count, i1 false)\n"
    body += "call void @llvm.memset.p0.i32(ptr %cleared_to, i8 0, i32 %count, i1 false)\nret i32 0"
    x = np.arange(200, dtype=np.uint8)
    outputs = dict.fromkeys(("copied", "moved", "filled", "cleared"), x)
    build = build_ir(tmp_path, body, {"case": np.zeros(4, np.int32), "x": x}, outputs, target)
    offsets = (0, 1, 2, 4, 7, 8, 16)
    cases = [(to, source, count) for to in offsets for source in offsets for count in (0, 1, 3, 4, 31, 64, 135, 180)]
    results = device.run(build, [[np.int32([*case, 0]), x] for case in cases])
    for (to, source, count), found in zip(cases, results, strict=True):
        expected = np.tile(x, (4, 1))
        expected[:2, to : to + count] = x[source : source + count]
        expected[2:, to : to + count] = [[201], [0]]
        np.testing.assert_array_equal(found, expected)


STACK_PROBE = """
#include "model.h"
#include "platform.h"
static model_workspace work;
static float x[256], y[256];
static const model_inputs in = {x};
static const model_outputs out = {y};
void runner_main(char **arguments) {
    (void)arguments;
    volatile uint8_t *top;
    __asm__ volatile(READ_STACK_POINTER : "=r"(top));
    for (int depth = 1; depth <= 20000; depth++) top[-depth] = 0x5A;
    for (int index = 0; index < 256; index++) x[index] = 3;
    int32_t status = model_run(&work, &in, &out), used = 20000;
    while (top[-used] == 0x5A) used--;
    platform_write(STANDARD_OUTPUT, &used, sizeof used);
    platform_exit(status);
}
"""


@pytest.mark.parametrize("target", ["host", "riscv64-v", "aarch64", "armv7", "cortex-m0plus"])
def test_stack_bound_covers_spilled_vectors_and_library_routines(tmp_path, target):
    functions = """
        define internal void @divide(ptr %x, ptr %y) noinline {
          %slot = alloca [8 x i64], align 64
          %a = load volatile i64, ptr %x, align 4
          %b = load volatile i64, ptr %x, align 4
          %quotient = sdiv i64 %a, %b
          store volatile i64 %quotient, ptr %slot
          ret void
        }
        define internal void @spill(ptr %x, ptr %y) noinline {
          %held = load volatile <128 x float>, ptr %x, align 4
          call void @divide(ptr %x, ptr %y)
          store volatile <128 x float> %held, ptr %y, align 4
          ret void
        }
    """
    x, body = np.zeros(256, np.float32), "call void @spill(ptr %x, ptr %y)\nret i32 0"
    build = build_ir(tmp_path, body, {"x": x}, {"y": x}, target, functions=functions)
    (tmp_path / "probe.c").write_text(STACK_PROBE)
    read = {"x86": "mov %%rsp, %0", "riscv": "mv %0, sp"}.get(build.target.architecture, "mov %0, sp")
    tools.compile_c(tmp_path, build.target, "probe.c", "probe.o", f'-DREAD_STACK_POINTER="{read}"')
    tools.compile_c(tmp_path, build.target, data_folder("runtime_c") / "linux.c", "linux.o")
    tools.zig(tmp_path, "ld.lld", "probe.o", "linux.o", build.library, "-o", build.executable)
    output = subprocess.run(device.emulator.command(build, []), capture_output=True, check=True).stdout
    assert 500 < int.from_bytes(output, "little") <= build.sizes.stack < 2000


def test_code_that_cannot_be_linked_or_bounded_is_refused(tmp_path):
    declaration = "declare i32 @puts(ptr)"
    with pytest.raises(ToolError, match="calls puts"):
        build_ir(tmp_path, "%r = call i32 @puts(ptr %work)\nret i32 %r", {}, {}, "riscv32", functions=declaration)
    growing = "%n = load i32, ptr %work\n%p = alloca i8, i32 %n\nstore volatile i8 0, ptr %p\nret i32 0"
    with pytest.raises(ToolError, match="stack has no bound"):
        build_ir(tmp_path, growing, {}, {}, workspace=16)


def test_parallel_builds_give_the_same_bytes_in_any_folder(tmp_path):
    folders = [tmp_path / "first", tmp_path / "a second, deeper" / "one", tmp_path / "changed"]
    with ThreadPoolExecutor(3) as pool:
        builds = list(pool.map(build_weights, folders, [WEIGHTS, WEIGHTS, -WEIGHTS]))
    assert contents(folders[0]) == contents(folders[1])
    np.testing.assert_array_equal(device.run(builds[1], [[]])[0][0], WEIGHTS)
    np.testing.assert_array_equal(device.run(builds[2], [[]])[0][0], -WEIGHTS)


def test_megabytes_of_weights_run_on_a_bare_machine(tmp_path):
    weights = np.arange(2_000_000, dtype=np.float32)
    build = build_weights(tmp_path, weights, "cortex-m55")
    assert build.sizes.constants == weights.nbytes < build.executable.stat().st_size < 1.1 * weights.nbytes
    np.testing.assert_array_equal(device.run(build, [[]])[0][0], weights)


def test_a_failed_save_leaves_the_earlier_files(tmp_path, monkeypatch):
    build_weights(tmp_path / "out")
    earlier, newer = contents(tmp_path / "out"), build_weights(tmp_path / "new", -WEIGHTS)
    replace = Path.replace

    def fail_on_the_executable(source, destination):
        if destination == tmp_path / "out" / "model.elf" and source.parent.name != "earlier":
            raise OSError(28, "No space left on device")
        return replace(source, destination)

    with monkeypatch.context() as patch, pytest.raises(InputError, match="No space left"):
        patch.setattr(Path, "replace", fail_on_the_executable)
        newer.save(tmp_path / "out")
    assert contents(tmp_path / "out") == earlier
    saved = newer.save(tmp_path / "out")
    assert contents(tmp_path / "out") == contents(tmp_path / "new")
    assert load_build(tmp_path / "out") == saved


def test_damaged_descriptions_are_refused(tmp_path):
    with pytest.raises(InputError, match="holds no"):
        load_build(tmp_path)
    description = build_weights(tmp_path).description
    stored = json.loads(description.read_text())
    for text, message in (("{", "does not describe a build"), (json.dumps(stored | {"version": 4}), "has version 4")):
        description.write_text(text)
        with pytest.raises(InputError, match=message):
            load_build(tmp_path)
