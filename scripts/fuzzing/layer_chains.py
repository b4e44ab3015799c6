"""Random chains of layers, compiled for a fraction of their workspace.

In float the reference is JAX. In int8 it is the same model without `max_workspace`: bit for bit,
unless a sum stays in float.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxedge
from fuzzing.reproducers import failing_seeds
from fuzzing.workspace_limits import within_workspace
from jaxedge.strips.search import is_float_sum

Layer = Callable[[Any], Any]
Shape = tuple[int, ...]
_LAYOUTS = {3: ("NWC", "WIO", "NWC"), 4: ("NHWC", "HWIO", "NHWC")}


class _Layers:
    """Each method draws a layer for a (batch, space..., channel) input."""

    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)

    def pick(self, *choices: Any) -> Any:
        return choices[self.random.integers(len(choices))]

    def normal(self, *shape: int) -> np.ndarray:
        return self.random.normal(size=shape).astype(np.float32)

    def weights(self, *shape: int) -> np.ndarray:
        return self.normal(*shape) / np.float32(np.sqrt(np.prod(shape[:-1])))

    def _convolution(self, shape: Shape, outputs: int, groups: int = 1, keeps_size: bool = False) -> Layer:
        space = len(shape) - 2
        sizes, dilation = [self.pick(1, 2, 3, 3, 5) for _ in range(space)], self.pick(1, 1, 1, 2)
        stride, spread = (1, 1) if keeps_size else self.pick((1, 1), (1, 1), (2, 1), (3, 1), (1, 2))
        causal = [((size - 1) * dilation, 0) for size in sizes]
        centred = [(low // 2, low - low // 2) for low, _ in causal]
        uneven = [(self.pick(0, 0, 1, 4), self.pick(-1, 0, 0, 2)) for _ in sizes]
        padding = self.pick(causal, centred, *([] if keeps_size else [uneven]))
        kernel, bias = self.weights(*sizes, shape[-1] // groups, outputs), self.normal(outputs) / 4
        steps = [[each] * space for each in (stride, spread, dilation)]
        return lambda x: (
            bias + lax.conv_general_dilated(x, kernel, steps[0], padding, *steps[1:], _LAYOUTS[x.ndim], groups)
        )

    def _activation(self) -> Layer:
        return self.pick(jax.nn.relu, jax.nn.relu, jax.nn.relu6, jax.nn.hard_swish, jnp.tanh, lambda x: x)

    def convolution(self, shape: Shape) -> Layer:
        layer, activation = self._convolution(shape, self.pick(3, 4, 8, 12)), self._activation()
        return lambda x: activation(layer(x))

    def depthwise(self, shape: Shape) -> Layer:
        layer, activation = self._convolution(shape, shape[-1], groups=shape[-1]), self._activation()
        return lambda x: activation(layer(x))

    def residual(self, shape: Shape) -> Layer:
        up, down = self._convolution(shape, 8, keeps_size=True), self._convolution((*shape[:-1], 8), shape[-1], 1, True)
        return lambda x: x + down(jax.nn.relu(up(x)))

    def branches(self, shape: Shape) -> Layer:
        one, other = (self._convolution(shape, 4, keeps_size=True) for _ in range(2))
        return lambda x: jnp.concatenate([jax.nn.relu(one(x)), jax.nn.relu(other(x))], axis=-1)

    def pool(self, shape: Shape) -> Layer:
        window, strides = ((1, *[each] * (len(shape) - 2), 1) for each in (self.pick(2, 3), self.pick(1, 2)))
        (start, op), padding = self.pick((-np.inf, lax.max), (0.0, lax.add)), self.pick("SAME", "VALID")
        return lambda x: lax.reduce_window(x, start, op, window, strides, padding) / 2

    def pool_by_reshaping(self, shape: Shape) -> Layer:
        return lambda x: x[:, : shape[1] // 2 * 2].reshape(shape[0], -1, 2, *shape[2:]).max(axis=2)

    def pad(self, shape: Shape) -> Layer:
        widths, filler = (self.pick(0, 1, 3), self.pick(0, 2), self.pick(0, 0, 1)), np.float32(self.pick(0, 0, 0.5))
        return lambda x: lax.pad(x, filler, [(0, 0, 0), widths, *[(0, 0, 0)] * (x.ndim - 2)])

    def crop(self, shape: Shape) -> Layer:
        rows = slice(self.pick(0, 1, 4), self.pick(None, -1, -3), self.pick(1, 1, 2))
        return lambda x: x[:, rows]

    def difference(self, shape: Shape) -> Layer:
        return lambda x: x[:, 2:] - x[:, :-2] / 2

    def repeat(self, shape: Shape) -> Layer:
        doubled = (shape[0], 2 * shape[1], *shape[2:])
        return self.pick(lambda x: jnp.repeat(x, 2, axis=1), lambda x: jax.image.resize(x, doubled, "nearest"))

    def prefix(self, shape: Shape) -> Layer:
        rows = self.normal(shape[0], self.pick(1, 3), *shape[2:])
        return lambda x: jnp.concatenate([rows, x], axis=1)

    def positions(self, shape: Shape) -> Layer:
        table = self.normal(*shape[1:]) / 4
        return lambda x: x + table + lax.broadcasted_iota(np.float32, shape, 1) / shape[1]

    def dense(self, shape: Shape) -> Layer:
        up, down, activation = self.weights(shape[-1], 16), self.weights(16, 4), self._activation()
        return lambda x: activation(x @ up) @ down

    def gate(self, shape: Shape) -> Layer:
        weights, space = self.weights(shape[-1], shape[-1]), tuple(range(1, len(shape) - 1))
        return lambda x: x * jax.nn.sigmoid(x.mean(space, keepdims=True) @ weights)

    def softmax(self, shape: Shape) -> Layer:
        return jax.nn.softmax

    def head(self, shape: Shape) -> Layer:
        space, weights = tuple(range(1, len(shape) - 1)), self.weights(int(np.prod(shape[1:])), 3)
        return self.pick(
            lambda x: x,
            lambda x: x.mean(space),
            lambda x: x.max(space),
            lambda x: x.reshape(shape[0], -1) @ weights,
            lambda x: (x.mean(space), x[:, -2:]),
        )


_COMMON = ("convolution", "depthwise", "residual", "pool")
_RARE = (
    "branches",
    "pool_by_reshaping",
    "pad",
    "crop",
    "difference",
    "repeat",
    "prefix",
    "positions",
    "dense",
    "gate",
    "softmax",
)
_MOST_ELEMENTS = 20_000


def draw(seed: int) -> tuple[Layer, np.ndarray, list[str]]:
    """A model, its input, and the names of its layers."""
    layers = _Layers(seed)
    rows = int(layers.random.integers(17, 41))
    x = layers.normal(layers.pick(1, 1, 1, 2), *layers.pick((rows, 9), (rows, 12), (5 * rows,)), layers.pick(1, 3, 4))
    chain, names, shape = [], [], x.shape
    for name in ["convolution", *(layers.pick(*layers.pick(_COMMON, _RARE)) for _ in range(layers.pick(2, 3, 4, 5)))]:
        layer = getattr(layers, name)(shape)
        after = jax.eval_shape(layer, jax.ShapeDtypeStruct(shape, np.float32))
        if after.shape[1] >= 6 and min(after.shape[1:-1]) >= 3 and after.size <= _MOST_ELEMENTS:
            chain, names, shape = [*chain, layer], [*names, name], after.shape
    head, tapped = layers.head(shape), layers.pick(None, int(layers.random.integers(len(chain))))

    def model(x: Any) -> Any:
        state = []
        for number, layer in enumerate(chain):
            x = layer(x)
            state += [x[:, -3:]] if number == tapped else []
        return head(x), state

    return model, x, names


def check(seed: int, target: str) -> tuple[int, int]:
    """Returns the workspace without and with the limit."""
    model, x, _ = draw(seed)
    options: dict[str, Any] = {"target": target, **({"quantize": "int8", "calibration": [(x,)]} if seed % 2 else {})}
    whole = jaxedge.compile(model, x, **options)
    limit = int(whole.sizes.workspace * np.random.default_rng(seed).uniform(0.1, 0.9))
    program = within_workspace(partial(jaxedge.compile, model, x, **options), limit)
    quantized = whole.compiled.quantized
    expected = whole(x) if quantized else model(x)
    is_exact = quantized and not any(map(is_float_sum, quantized.block.walk()))
    for got, wanted in zip(jax.tree.leaves(program(x)), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=0, atol=0 if is_exact else 2e-5 * np.abs(wanted).max())
    return whole.sizes.workspace, program.sizes.workspace


failures = partial(failing_seeds, check, describe=lambda seed: [", ".join(draw(seed)[2])])
