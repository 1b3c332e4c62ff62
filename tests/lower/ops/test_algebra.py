"""Einsum, Det and Fourier transforms, against numpy."""

import numpy as np
import pytest
from support import agrees, assert_same, i64, model_for, rand, session

import jitort


def opened(nodes, feeds, **weights):
    return session(model_for(nodes, feeds, open_shapes=True, **weights))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bij,bjk->bki", [(2, 5, 7), (2, 7, 19)]),
        ("...ij,...jk", [(3, 1, 4, 5), (2, 5, 6)]),
        ("ii->i", [(4, 4)]),
        ("iij", [(3, 3, 2)]),
        ("i,j->ji", [(3,), (20,)]),
        ("ab,cd,bc->a", [(2, 3), (4, 5), (3, 4)]),
        ("bA,bA->b", [(3, 9), (1, 9)]),
        ("ij,jk->ik", [(2, 0), (0, 3)]),
    ],
)
def test_einsum(equation, shapes):
    feeds = {name: rand(*shape) for name, shape in zip("abc", shapes)}
    got = opened(f'y = Einsum<equation="{equation}">({", ".join(feeds)})', feeds).run(None, feeds)
    assert_same(got, [np.einsum(equation, *feeds.values())])


@pytest.mark.parametrize("equation", ["ijk", "ij->k", "ij->ii", "i.j", "ii"])
def test_bad_equations(equation):
    feeds = {"x": rand(2, 3)}
    with pytest.raises(jitort.Error, match=r"equation|label|broadcast"):
        opened(f'y = Einsum<equation="{equation}">(x)', feeds).run(None, feeds)


def test_det():
    det = opened("y = Det(x)", {"x": rand(1, 1, 1)})
    for x in rand(3, 6, 6), rand(2, 1, 1), rand(2, 0, 0), np.float32([[[0, 1], [1, 0]], [[0, 1], [0, 2]]]):
        assert_same(det.run(None, {"x": x}), [np.linalg.det(x)])


def parts(z):
    return np.stack([z.real, z.imag], -1)


def test_transforms_of_any_length():
    nodes = """y = DFT(x, n)  back = DFT<inverse=1>(x, n)  real = DFT<inverse=1, onesided=1>(x, n)
               half = DFT<onesided=1>(real)"""
    x = rand(2, 12, 2, dtype=np.float64)
    z, dft = x[..., 0] + 1j * x[..., 1], session(model_for(nodes, {"x": x, "n": i64(1)}, "y back real half"))
    for n in 12, 1, 2, 7, 45, 4096:
        real = np.fft.irfft(z, n)
        want = [parts(np.fft.fft(z, n)), parts(np.fft.ifft(z, n)), real[..., None], parts(np.fft.rfft(real))]
        assert_same(dft.run(None, {"x": x, "n": i64(n)}), want, 1e-10, 1e-12)


def test_spectrograms():
    agrees("y = STFT(x, step, window)", {"x": rand(2, 50, 1), "window": rand(12)}, atol=1e-4, step=i64(5))
    numbers = {"bins": i64(10), "length": i64(64), "rate": i64(16000), "low": np.float32(20), "high": np.float32(7600)}
    agrees("y = MelWeightMatrix(bins, length, rate, low, high)", {}, **numbers)
