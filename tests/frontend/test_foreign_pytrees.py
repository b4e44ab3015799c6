"""Serialized exports whose pytrees have types that only another process knows."""

import subprocess
import sys
from collections import OrderedDict, namedtuple
from dataclasses import dataclass

import jax
import numpy as np
import pytest

import command_line
import jaxedge
from jaxedge.base.errors import InputError

EXPORTER = """
import collections, dataclasses, json, sys, typing
import jax, numpy as np

class Pose(typing.NamedTuple):
    position: jax.Array
    unused: jax.Array
    extras: dict

@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Gains:
    p: jax.Array
    d: jax.Array

@jax.tree_util.register_pytree_node_class
class Box:
    def __init__(self, content):
        self.content = content
    def tree_flatten(self):
        return (self.content,), None
    @classmethod
    def tree_unflatten(cls, _, children):
        return cls(*children)

Report = collections.namedtuple("Report", "error gains")
Empty = collections.namedtuple("Empty", "")
for kind in (Pose, Report, Empty):
    jax.export.register_namedtuple_serialization(kind, serialized_name=f"robot.{kind.__name__}")
for kind, data in ((Gains, b""), (Box, json.dumps(["relu"]).encode())):
    jax.export.register_pytree_node_serialization(
        kind, serialized_name=kind.__name__, serialize_auxdata=lambda _, data=data: data, deserialize_auxdata=repr
    )

def step(pose, gains, box, goals):
    error = goals["to"] - goals["from"] - pose.position
    moved = Pose(pose.position + gains.p * error, box.content * 2, {"speed": pose.extras["speed"] * gains.d})
    return moved, collections.OrderedDict(z=Report(error, gains), a=Box(error.sum()), none=Empty())

one, two = np.float32(1), np.ones(2, np.float32)
goals = collections.OrderedDict([("to", two), ("from", two)])
exported = jax.export.export(jax.jit(step))(Pose(two, one, {"speed": one}), Gains(one, one), Box(one), goals)
open(sys.argv[1], "wb").write(exported.serialize())
"""
Pose = namedtuple("Pose", "position unused extras")
POSE = Pose(np.float32([1, 2]), np.float32(0), {"speed": np.float32(3)})
GOALS = OrderedDict([("to", np.float32([9, 9])), ("from", np.float32([4, 1]))])


@jax.tree_util.register_dataclass
@dataclass
class Gains:
    p: float
    d: float


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "model.export"
    subprocess.run([sys.executable, "-c", EXPORTER, path], check=True)
    return path


def test_python_passes_any_container_with_the_same_fields(file):
    program = jaxedge.compile(file, POSE, Gains(0.0, 0.0), (0.0,), GOALS, donate_argnums=0, target="host")
    assert [leaf.name for leaf in program.inputs] == [
        *("pose_position", "pose_unused", "pose_extras_speed", "gains_p", "gains_d", "box_0", "goals_to", "goals_from")
    ]
    reordered = namedtuple("Reordered", "d p")(d=2.0, p=0.5)
    for pose, gains in [(POSE, Gains(0.5, 2.0)), (POSE._asdict(), reordered), (tuple(POSE), {"p": 0.5, "d": 2.0})]:
        moved, rest = program(pose, gains, [7.0], GOALS)
        assert (moved.position.tolist(), moved.unused, moved.extras) == ([3, 5], 14, {"speed": 6})
    assert (type(moved).__name__, list(rest), rest["a"], rest["none"]) == ("Pose", ["z", "a", "none"], (10,), ())
    assert (rest["z"].error.tolist(), rest["z"].gains.d) == ([4, 6], 2)
    assert program(moved, rest["z"].gains, rest["a"], GOALS)[0].position.tolist() == [4, 6.5]
    for wrong in (namedtuple("Other", "i p")(1.0, 2.0), {"a": 1.0, "b": 2.0}, (1.0,), 1.0):
        with pytest.raises(InputError, match="argument gains is"):
            program(POSE, wrong, [7.0], GOALS)

    with program.instance() as instance:
        assert instance.state["pose"].extras == {"speed": 3}
        instance.state["pose"] = POSE._replace(position=np.float32([3, 5]))
        instance(Gains(0.5, 2.0), [7.0], GOALS)
        assert instance.state["pose"].position.tolist() == [4, 6.5]
    with pytest.raises(ValueError, match="unregistered type"):
        jax.export.deserialize(bytearray(file.read_bytes()))


def test_the_command_line_names_their_fields(file, tmp_path):
    (inputs := tmp_path / "inputs.json").write_text(
        '{"pose": {"position": [1, 2], "unused": 0, "extras": {"speed": 3}}, "gains": {"p": 0.5, "d": 2},'
        ' "box_0": 7, "goals": {"to": [9, 9], "from": [4, 1]}}'
    )
    outputs = command_line.succeeds("run", file, "--inputs", inputs, "--target", "host")["outputs"]
    assert (outputs["result_0_position"], outputs["result_1_z_gains_p"]) == ([3, 5], 0.5)
    assert command_line.succeeds("verify", file, "--target", "host", "--trials", 0)["matches"]
