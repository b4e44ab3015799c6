"""`jax.scipy.signal` on a signal of dynamic length. We cut it into segments, and JAX treats each of those."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy import signal

from jaxedge.frontend.dynamic.fourier import as_inexact, as_real, with_length
from jaxedge.frontend.dynamic.replacing import original, replaces
from jaxedge.frontend.symbolic_sizes import is_dynamic, proves, require_at_least, upper_bound

_DEFAULT_SEGMENT = 256
_PADDING_MODES = {"zeros": "constant", "constant": "edge", "even": "reflect", "odd": "reflect"}


def _has_dynamic_axis(axis: int, *arrays: Any) -> bool:
    return all(-jnp.ndim(x) <= axis < jnp.ndim(x) for x in arrays) and is_dynamic([jnp.shape(x)[axis] for x in arrays])


@replaces(signal.fftconvolve, when=lambda in1, in2, mode="full", axes=None: mode == "valid" and is_dynamic(in1, in2))
def _valid_convolution(in1: Any, in2: Any, mode: str, axes: Any = None) -> Any:
    """Along one axis, either operand may turn out to be the longer. Along several, one must be the larger in all."""
    full = original(signal.fftconvolve)(in1, in2, "full", axes)
    axes = range(full.ndim) if axes is None else np.atleast_1d(axes).tolist()
    pairs = [(jnp.shape(in1)[axis], jnp.shape(in2)[axis]) for axis in axes]
    if len(pairs) > 1:
        if any(proves(lambda: first < second) for first, second in pairs):  # noqa: B023 (it is called at once)
            pairs = [pair[::-1] for pair in pairs]
        for larger, smaller in pairs:
            require_at_least(larger, smaller)
            if not proves(lambda: larger >= smaller):  # noqa: B023
                return NotImplemented
    for axis, pair in zip(axes, pairs, strict=True):
        full = lax.slice_in_dim(full, jax.core.min_dim(*pair) - 1, jax.core.max_dim(*pair), axis=axis % full.ndim)
    return full


@replaces(signal.detrend)
def _detrend(data: Any, axis: int = -1, type: str = "linear", bp: Any = 0, overwrite_data: None = None) -> Any:
    if type != "linear" or overwrite_data is not None or not _has_dynamic_axis(axis, data) or np.min(bp, initial=0) < 0:
        return NotImplemented
    x = jnp.moveaxis(as_inexact(data), axis, -1)
    starts = np.union1d(0, bp).astype(int).tolist()
    require_at_least(x.shape[-1], starts[-1])
    pieces = [_without_line(x[..., start:stop]) for start, stop in zip(starts, [*starts[1:], None], strict=True)]
    return jnp.moveaxis(with_length(jnp.concatenate(pieces, -1), -1, x.shape[-1]), -1, axis)


def _without_line(x: Array) -> Array:
    """About its middle, the slope of the best line is independent of its level."""
    length = as_real(x.shape[-1], x)
    offsets = lax.broadcasted_iota(length.dtype, x.shape, x.ndim - 1) - (length - 1) / 2
    x -= x.mean(-1, keepdims=True)
    spread = jnp.maximum(length * (length * length - 1) / 12, 0.5)
    return x - offsets * ((x * offsets).sum(-1, keepdims=True) / spread)


def _segment_length(window: Any, nperseg: int | None, available: Any) -> int:
    """JAX shortens the segments of a short signal, which would give the result another shape. The model refuses it."""
    length = int((_DEFAULT_SEGMENT if isinstance(window, str | tuple) else len(window)) if nperseg is None else nperseg)
    require_at_least(available, length)
    if upper_bound(available) < length:
        raise ValueError(f"nperseg is {length}, but the signal has at most {upper_bound(available)} samples")
    return length


def _segments(x: Array, length: int, noverlap: int | None, is_padded: bool = False) -> tuple[Array, int]:
    """Along a new last axis, and the step between them."""
    step = length - (length // 2 if noverlap is None else int(noverlap))
    if length < 1 or step < 1:
        raise ValueError("nperseg must be positive, and noverlap must be less than nperseg")
    if is_padded:
        x = with_length(x, -1, x.shape[-1] + (length - x.shape[-1]) % step % length)
    shape = ((x.shape[-1] - length) // step + 1, length)
    places = lax.broadcasted_iota(np.int32, shape, 0) * step + lax.broadcasted_iota(np.int32, shape, 1)
    return jnp.take(x, places, -1, mode="clip"), step


def _detrended(segments: Array, detrend: Any, axis: int) -> tuple[Array, Any]:
    """A function sees all the segments at once, with its axes as JAX lays them out. JAX applies any other kind."""
    if not callable(detrend):
        return segments, detrend
    return jnp.moveaxis(detrend(jnp.moveaxis(segments, axis, -1)), -1, axis), False


def _extended(x: Array, count: int, boundary: str) -> Array:
    widths = [(0, 0)] * (x.ndim - 1) + [(count, count)]
    return jnp.pad(x, widths, _PADDING_MODES[boundary], **({"reflect_type": "odd"} if boundary == "odd" else {}))


@replaces(signal.stft)
def _stft(
    x: Any,
    fs: Any = 1.0,
    window: Any = "hann",
    nperseg: int = _DEFAULT_SEGMENT,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = False,
    return_onesided: bool = True,
    boundary: str | None = "zeros",
    padded: bool = True,
    axis: int = -1,
) -> Any:
    if not _has_dynamic_axis(axis, x) or boundary not in (None, *_PADDING_MODES):
        return NotImplemented
    x, axis = jnp.moveaxis(as_inexact(x), axis, -1), axis % jnp.ndim(x)
    length = _segment_length(window, nperseg, x.shape[-1])
    segments, step = _segments(_extended(x, length // 2, boundary) if boundary else x, length, noverlap, padded)
    segments, detrend = _detrended(segments, detrend, axis)
    frequencies, _, spectra = original(signal.stft)(
        segments, fs, window, length, 0, nfft, detrend, return_onesided, boundary=None, padded=False
    )
    starts = jnp.arange(segments.shape[-2], dtype=frequencies.dtype) * step
    return frequencies, (starts if boundary else starts + length / 2) / fs, jnp.moveaxis(spectra[..., 0], -1, axis)


@replaces(signal.csd)
def _csd(
    x: Any,
    y: Any,
    fs: Any = 1.0,
    window: Any = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> Any:
    """`welch` calls it with no `y`."""
    given = [x] if y is None else [x, y]
    if not _has_dynamic_axis(axis, *given):
        return NotImplemented
    if average not in ("mean", "median"):
        raise ValueError(f'average must be "median" or "mean", not {average!r}')
    signals, axis = [jnp.moveaxis(as_inexact(each, *given), axis, -1) for each in given], axis % jnp.ndim(x)
    length = _segment_length(window, nperseg, signals[0].shape[-1])
    longer = jax.core.max_dim(signals[0].shape[-1], signals[-1].shape[-1])
    cut = [_detrended(_segments(with_length(each, -1, longer), length, noverlap)[0], detrend, axis) for each in signals]
    (first, detrend), second = cut[0], None if y is None else cut[1][0]
    frequencies, spectra = original(signal.csd)(
        first, second, fs, window, length, 0, nfft, detrend, return_onesided, scaling
    )
    return frequencies, jnp.moveaxis(spectra.mean(-2) if average == "mean" else _unbiased_median(spectra), -1, axis)


def _unbiased_median(spectra: Array) -> Array:
    """The median of an odd number of exponential variables falls short of their mean by an alternating sum."""
    if jnp.iscomplexobj(spectra):
        return lax.complex(_unbiased_median(spectra.real), _unbiased_median(spectra.imag))
    evens = 2 * jnp.arange((spectra.shape[-2] - 1) // 2, dtype=spectra.dtype) + 2
    return jnp.median(spectra, -2) / (1 - (1 / (evens * (evens + 1))).sum())
