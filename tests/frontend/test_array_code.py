"""Windows, masks and the idioms of embedded code under autograph, against plain Python on NumPy arrays."""

import binascii
import math
import zlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxedge

RANDOM = np.random.default_rng(0)
SAMPLES = RANDOM.normal(size=12).astype(np.float32)
IMAGE = RANDOM.normal(size=(6, 7)).astype(np.float32)
BYTES = RANDOM.integers(0, 256, 16).astype(np.uint8)
TAPS = np.arange(12) * 1.5
CRC_TABLE = [zlib.crc32(bytes([byte ^ 255])) ^ 0xFF000000 for byte in range(256)]
PLACES = (3, 0, 8, 9, 11, 12, 15, -1, -4, -5, -14, -20)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def compiled(function, *args, **options):
    return jaxedge.compile(function, *args, target="host", autograph=True, **options)


def assert_like_python(function, cases, program=None):
    cases = [[np.int32(arg) if type(arg) is int else arg for arg in args] for args in cases]
    program = program or compiled(function, *cases[0])
    for args in cases:
        wanted = function(*(np.copy(arg)[()] for arg in args))
        for got, want in zip(jax.tree.leaves(program(*args)), jax.tree.leaves(wanted), strict=True):
            assert np.shape(got) == np.shape(want)
            if np.asarray(want).dtype.kind == "f":
                np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5)
            else:
                np.testing.assert_array_equal(got, want)


def test_windows_are_clipped_and_wrapped_as_in_python():
    def model(x, at):
        end, y, z = at + 4, x.copy(), np.zeros(12)
        window = x[at:end]
        sums = window.sum(), x[at - 3 : at + 1].mean(), sum(x[at * 3 : (at + 1) * 3]), TAPS[at : at + 3].sum()
        stepped = x[at + 4 : at : -1].sum(), x[at : at + 5 : 2].std()
        others = np.median(window), np.abs(-window).sum(), window @ window, (window > 0).any(), x[at % 5 : at % 5 + 2]
        y[at : at + 4] += 1
        y[at : at + 6 : 2] *= 3
        z[at : at + 3] = y[at : at + 3] * 2
        z[at + 2 : at : -1] = 7
        y[:at] = 5
        return sums, stepped, others, y, z

    assert_like_python(model, [(SAMPLES, at) for at in PLACES])


def test_windows_on_several_axes_and_in_loops():
    def model(image, r, c):
        total = image[r - 1 : r + 2, c - 1 : c + 2].sum() + image[r, c : c + 2].max() + image[r : r + 2].mean(axis=0)
        for i in range(r):
            total += image[0, i : i + 3] @ TAPS[:3]
        for i in range(1, 5):
            for j in range(1, 6):
                total += image[i - 1 : i + 2, j - 1 : j + 2].min()
        image[r - 1 : r + 2, c - 1 : c + 2] += 1
        image[[0, 2], r : r + 2] = TAPS[:2]
        return total, image

    assert_like_python(model, [(IMAGE, r, c) for r, c in ((2, 3), (5, 6), (0, 0), (-3, -3))])


def test_a_window_on_a_dynamic_axis():
    def model(x, at):
        total = x[at : at + 4].sum()
        x[at - 1 : at + 1] = 0
        x[x < 0] *= -2
        return total, x.reshape(np.prod(x.shape)) + np.arange(len(x))

    program = compiled(model, SAMPLES, np.int32(0), shapes=("n", None), max_dims={"n": 12})
    assert_like_python(model, [(SAMPLES[:size], at) for size in (1, 5, 12) for at in (0, 3, -2)], program)


def test_a_window_that_does_not_fit_stops_the_model():
    def model(x, read, written, counted):
        x[written : written + 4] = TAPS[:4]
        return x[read : read + 4], len(x[counted : counted + 2])

    program = compiled(model, SAMPLES, *np.int32([0, 0, 0]))
    assert_like_python(model, [(SAMPLES, 8, -5, 10), (SAMPLES, -12, 8, -3)], program)
    for places in ([9, 0, 0], [-2, 0, 0], [0, 9, 0], [0, 0, 11]):
        with pytest.raises(jaxedge.RunError, match=r"test_array_code\.py"):
            program(SAMPLES, *np.int32(places))


def test_at_and_gradients_through_windows():
    def loss(x, at):
        y = x.at[at : at + 3].multiply(2.0).at[x > 1].set(0.5)
        return (y[at + 1 : at + 5] ** 2).sum()

    program = compiled(jax.grad(loss), SAMPLES, np.int32(0))
    for at in (2, 10):
        wanted = jax.grad(loss)(jnp.asarray(SAMPLES), at)
        np.testing.assert_allclose(program(SAMPLES, np.int32(at)), wanted, rtol=1e-6)


def test_masked_assignment():
    def model(image, r):
        positive, rows, columns = image > 0, image[:, r] > 0, image[r] > 0
        a, b, c, alias = image.copy(), np.array(image), np.zeros((6, 7)), image
        a[positive] = 0
        a[~positive] += 1
        b[positive & (image < 1)] *= -1
        b[rows] = image[r]
        b[[0, r]][0] = 9
        np.clip(a, 0, 0.5, out=a)
        c[rows, 0] = r
        c[:, columns] = image[:, :1]
        c[r, columns] -= 2
        c[image < 0] += np.sqrt(-image[image < 0])
        for i in range(r):
            if image[i, 0] > 0:
                alias[alias > 1 / (i + 1)] = b[alias > 1 / (i + 1)]
        return a, b, c, image

    assert_like_python(model, [(IMAGE, 0), (IMAGE, 5), (-abs(IMAGE), 2)])


def test_a_value_that_does_not_fit_its_mask_stops_the_model():
    def model(x):
        x[x > 0] = TAPS[:2]
        return x

    program = compiled(model, SAMPLES[:3])
    assert_like_python(model, [(np.float32([1, -1, 2]),)], program)
    with pytest.raises(jaxedge.RunError, match="as many elements as the mask"):
        program(np.ones(3, np.float32))


def test_checksums_and_bit_tricks():
    def model(data, n):
        by_bit = by_table = 0xFFFFFFFF
        short, mixed = 0xFFFF, 2166136261
        for byte in data[:n]:
            by_table = CRC_TABLE[(by_table ^ int(byte)) & 0xFF] ^ (by_table >> 8)
            mixed = (mixed ^ int(byte)) * 16777619 % 2**32
            by_bit ^= int(byte)
            short ^= int(byte) << 8
            for _ in range(8):
                by_bit = (by_bit >> 1) ^ 0xEDB88320 if by_bit & 1 else by_bit >> 1
                short = (short << 1) & 0xFFFF ^ 0x1021 & -(short >> 15)
        word = int.from_bytes(data[n // 2 : n // 2 + 2], "little", signed=True)
        bits = mixed.bit_count(), word.bit_length(), mixed > word, int(np.uint32(mixed)) >> 4, divmod(word, 7)
        return ~by_bit & 0xFFFFFFFF, by_table ^ 0xFFFFFFFF, short, mixed, bits

    program = compiled(model, BYTES, np.int32(0))
    assert_like_python(model, [(BYTES, n) for n in (0, 7, 16)], program)
    wanted = [zlib.crc32(BYTES), zlib.crc32(BYTES), binascii.crc_hqx(BYTES, 0xFFFF)]
    assert list(program(BYTES, np.int32(16))[:3]) == wanted


def swap(items, i, j):
    items[i], items[j] = items[j], items[i]


def sift_down(heap, i, size):
    while 2 * i + 1 < size:
        child = 2 * i + 1
        if child + 1 < size and heap[child + 1] > heap[child]:
            child += 1
        if heap[i] >= heap[child]:
            break
        swap(heap, i, child)
        i = child


def position_of(ordered, wanted):
    low, high = 0, len(ordered) - 1
    while low <= high:
        middle = (low + high) // 2
        if ordered[middle] == wanted:
            return middle
        if ordered[middle] < wanted:
            low = middle + 1
        else:
            high = middle - 1
    return -1


def test_helpers_change_the_arrays_of_their_callers():
    def model(x, n):
        before, same, held = x.astype(np.float32), x, {"arrays": (x,)}
        for i in range(n // 2 - 1, -1, -1):
            sift_down(x, i, n)
        for end in range(n - 1, 0, -1):
            swap(x, 0, end)
            sift_down(x, 0, end)
        window = before[n // 2 : n // 2 + 3].copy()
        window.sort()
        return before, same, held, position_of(x, before[3]), window

    assert_like_python(model, [(SAMPLES, n) for n in (12, 0, 7)])


def test_numpy_and_math_on_run_time_values():
    def model(x, head):
        a = x[head]
        turned = np.array([[np.cos(a), -np.sin(a)], [0, 1]]) @ x[:2]
        arrays = np.interp(a, [-1, 0, 1], [3, 4, 9]), np.hstack([a, x, [1, 2]]), TAPS.dot(x), np.int16(a * 100)
        reals = math.atan2(a, 1), math.log(head + 1, 2), math.hypot(a, 1, 2), math.remainder(a, 0.3), math.isnan(a)
        wholes = math.floor(a), math.isqrt(head * head * 999), math.gcd(head, 6)
        ring = np.concatenate((x[head:], x[:head])) @ TAPS, x[head:] @ TAPS[: 12 - head]
        return turned, arrays, reals, wholes, ring, sorted([a, x[1], 0.0]), a.item()

    assert_like_python(model, [(SAMPLES, head) for head in (0, 3, 11)])


def test_a_list_as_a_ring_buffer():
    def model(x):
        ring, head, total = [0.0] * 4, 0, 0.0
        for value in x:
            total += value - ring[head]
            ring[head] = value
            head = 0 if value > 1 else (head + 1) % 4
        return total, ring

    assert_like_python(model, [(SAMPLES,), (3 * SAMPLES,)])


def widened(x, n):
    return np.int64(n) << 40  # here


def stepped(x, n):
    return x[0:8:n]  # here


def two_masks(x, n):
    y = jnp.outer(x, x)
    y[x > 0, x < 0] = 0  # here
    return y


def too_long(x, n):
    x[n : n + 2] = x[:3]  # here
    return x


@pytest.mark.parametrize(
    ("function", "message"),
    [(widened, "32 bits"), (stepped, "step"), (two_masks, "another array"), (too_long, "3 elements are assigned")],
)
def test_refusals_point_at_the_line(function, message):
    with pytest.raises(jaxedge.JaxEdgeError, match=message) as caught:
        compiled(function, SAMPLES, np.int32(1))
    assert caught.value.where.text.endswith("# here")
