"""Run a model once, and print its outputs."""

import argparse
import io
import shlex
import sys
import zipfile
from functools import partial
from pathlib import Path
from typing import Any

from jaxedge.base.errors import InputError
from jaxedge.cli.connection import add_connection_flags, connect
from jaxedge.cli.flags import add_model_flags, add_parameters_flag, add_timeout_flag
from jaxedge.cli.output import note, print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_flags(parser, takes_folder=True)
    add_parameters_flag(parser)
    add_timeout_flag(parser)
    add_connection_flags(parser)
    parser.add_argument("--outputs", type=Path, metavar="FILE", help="also save the outputs to a .npz file")
    parser.add_argument("--gdb", type=Path, metavar="SOCKET", help="wait in QEMU for gdb, on a new Unix socket")


def execute(arguments: argparse.Namespace) -> int:
    from jaxedge import device
    from jaxedge.base.signature import describe_type
    from jaxedge.cli.call import prepared_call
    from jaxedge.device.packages import package_name

    if arguments.outputs and arguments.outputs.suffix != ".npz":
        arguments.usage_error("--outputs takes the name of a .npz file")
    if arguments.gdb and (arguments.port or arguments.host):
        arguments.usage_error("--gdb debugs in the emulator, so it takes neither --port nor --host")
    if arguments.gdb and arguments.emulator == "unicorn":
        arguments.usage_error("only QEMU has a server for gdb, so --gdb takes no --emulator unicorn")
    text = sys.stderr if arguments.json else sys.stdout
    printer = partial(device.print_to, text)
    with (
        prepared_call(arguments, allow_random=False, emulated=bool(arguments.gdb)) as (build, inputs),
        device.debugged_session(build, arguments.gdb, printer)
        if arguments.gdb
        else connect(build, arguments, printer) as session,
    ):
        if arguments.gdb:
            if not build.options.debug:
                note("warning: without -g, gdb sees no Python lines")
            # Each system names the program as it does the package.
            gdb = package_name("gdb-multiarch")
            command = [gdb, str(build.executable), "-ex", f"target remote {arguments.gdb.absolute()}"]
            # On Arm, gdb finds no end to the frames of the runner, which never returns.
            command += ["-ex", "set backtrace limit 16"]
            note(f"waiting for: {shlex.join(command)}")
        arrays = build.signature.results(build.signature.real_state(session.call(inputs, arguments.timeout)))
    outputs = {build.signature.outputs[position].name: array for position, array in enumerate(arrays)}
    if arguments.json:
        print_json({"outputs": {name: array.tolist() for name, array in outputs.items()}})
    else:
        for name, array in outputs.items():
            print(f"{name}: {describe_type(array.shape, array.dtype)}\n{array!s}")
    if arguments.outputs:
        _save(arguments.outputs, outputs)
    return 0


def _save(file: Path, outputs: dict[str, Any]) -> None:
    """As `numpy.savez`, which cannot take an array called `file`."""
    import numpy as np

    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    try:
        file.write_bytes(content.getvalue())
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror}") from error
