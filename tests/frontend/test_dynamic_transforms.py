"""Fourier transforms and linear algebra along a dynamic axis: one binary, against NumPy, SciPy or JAX at each size."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.fft
import scipy.linalg
import scipy.signal

import jaxedge
from jaxedge.base.errors import InputError
from support import normal


def assert_close(actual, expected, tolerance):
    """Relative to the largest element of each array, or to 1."""
    for got, want in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert np.shape(got) == np.shape(want)
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.abs(want).max(initial=1))


def compiled(function, x, shape, bound, target="host"):
    return jaxedge.compile(function, x, shapes=(shape,), max_dims={"n": bound}, target=target)


def test_every_length_on_a_small_core():
    program = compiled(jnp.fft.rfft, normal(4), "n", 23, "cortex-m4f")
    for length in (1, 2, 7, 8, 11, 12, 16, 22, 23):
        x = normal(length)
        assert_close(program(x), np.fft.rfft(x.astype(float)), 1e-6)
    short, long = (program.profile(normal(length)).instructions for length in (5, 23))
    assert 4 * short < long


def test_a_long_transform_keeps_float64_accurate():
    """The squares of these positions need more than 32 bits."""
    with jax.enable_x64():
        program = compiled(jnp.fft.ifft, np.ones(4, complex), "65000<=n", 65535)
        for length in (65000, 65521):
            z = normal(length).astype(complex) + 1j * normal(length, seed=1)
            assert_close(length * program(z), length * np.fft.ifft(z), 1e-14)


def test_forms_of_the_transform():
    def transforms(library, cosines, x):
        n, z = x.shape[0], x[:, 0] + 1j * x[:, 1]
        return (
            library.irfft2(library.rfft2(x.T, norm="ortho") ** 2, (2, n)),
            library.ihfft(x[:, 0], norm="forward"),
            library.fft(z, 4),
            library.rfftfreq(n, 0.1),
            library.fftshift(library.fftfreq(n)),
            cosines.idct(cosines.dct(x[:, 0], norm="ortho")),
        )

    program = compiled(lambda x: transforms(jnp.fft, jax.scipy.fft, x), normal(4, 2), "n, 2", 6)
    for length in range(1, 7):
        x = normal(length, 2)
        assert_close(program(x), transforms(np.fft, scipy.fft, x.astype(float)), 2e-6)


def test_gradients_of_real_transforms_at_even_and_odd_lengths():
    def loss(library, x):
        return (library.irfft(library.rfft(x) ** 2, x.shape[0]) * x).sum()

    program = compiled(jax.grad(lambda x: loss(jnp.fft, x)), normal(4), "n", 5)
    for length in range(1, 6):
        x, steps = normal(length), 1e-5 * np.eye(length)
        assert_close(program(x), np.array([loss(np.fft, x + h) - loss(np.fft, x - h) for h in steps]) / 2e-5, 1e-5)


def test_spectra():
    def spectra(library, x):
        return (
            library.stft(x, 50.0, nperseg=8, noverlap=5),
            library.welch(x, nperseg=8, average="median"),
            library.csd(x, x * x, nperseg=8),
            library.detrend(x),
        )

    program = compiled(lambda x: spectra(jax.scipy.signal, x), normal(8), "n", 40)
    for length in (8, 13, 27, 40):
        x = normal(length)
        assert_close(program(x), spectra(scipy.signal, x.astype(float)), 1e-5)
    with pytest.raises(InputError, match="8"):
        program(normal(7))


def test_fits_with_fewer_and_more_rows_than_columns():
    def fits(library, a):
        x, _, rank, values = library.linalg.lstsq(a[1:], a[1:, 0] ** 2, rcond=1e-5)
        return x, rank, values, library.linalg.pinv(a), library.linalg.qr(a)

    program = compiled(lambda a: fits(jnp, a), normal(4, 3), "n, 3", 20)
    for rows in (1, 2, 3, 4, 20):
        a = normal(rows, 3)
        assert_close(program(a), fits(np, a.astype(float)), 1e-4)


def test_a_weighted_polynomial_with_its_covariance():
    def fit(library, a):
        return library.polyfit(a[0], a[1], 2, w=1 + a[2] ** 2, cov=True)

    program = compiled(lambda a: fit(jnp, a), normal(3, 9), "3, n", 30)
    for points in (5, 30):
        a = normal(3, points)
        assert_close(program(a), fit(np, a.astype(float)), 1e-4)
    with pytest.raises(InputError, match="4"):
        program(normal(3, 3))


def test_square_matrices():
    def results(a):
        positive = a @ a.T + jnp.eye(a.shape[0])
        values, vectors = jnp.linalg.eigh(positive)
        return values, vectors * values @ vectors.T, jax.grad(jnp.linalg.det)(a)

    program = compiled(results, normal(3, 3), "n, n", 7)
    for size in (1, 2, 7):
        a = normal(size, size)
        positive = a.astype(float) @ a.T + np.eye(size)
        assert_close(program(a), (np.linalg.eigvalsh(positive), positive, np.linalg.det(a) * np.linalg.inv(a).T), 1e-4)


def test_gradients_of_a_triangular_solve_and_of_singular_vectors():
    def loss(library, solve, a):
        u, _, v = library.linalg.svd(a, full_matrices=False)
        return ((u @ v) ** 3).sum() + (solve(a @ a.T + library.eye(a.shape[0]), a) ** 2).sum()

    def in_numpy(a):
        return loss(np, scipy.linalg.solve_triangular, a)

    program = compiled(jax.grad(lambda a: loss(jnp, jax.scipy.linalg.solve_triangular, a)), normal(3, 2), "n, 2", 5)
    for rows in (1, 2, 5):
        a, steps = normal(rows, 2), 1e-5 * np.eye(2 * rows).reshape(-1, rows, 2)
        assert_close(program(a), np.reshape([in_numpy(a + h) - in_numpy(a - h) for h in steps], a.shape) / 2e-5, 1e-4)
