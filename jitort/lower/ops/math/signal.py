"""Fourier transforms, and the windows and filter banks that go with them. They are computed in float64."""

from __future__ import annotations

from jitort.ir import sizes
from jitort.ir.dtypes import FLOAT64
from jitort.ir.errors import InvalidArgument
from jitort.ir.expr import Expr, KernelError, as_expr, check, floor, libm, where
from jitort.ir.guards import pin, require
from jitort.ir.sizes import Size
from jitort.lower.ops.math.fourier import transform
from jitort.lower.ops.operands import require_shape, scalar
from jitort.lower.ops.tensor.casts import numeric_type
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import Tensor, compute, valid_shape
from jitort.lower.tensor.known import Sizes, known_size
from jitort.lower.tensor.views import padded


@lowering("DFT", since=17)
def dft(
    x: Tensor,
    dft_length: Tensor | None = None,
    axis: Sizes | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    site: Site,
) -> Tensor:
    along = x.axis((1 if site.node.version < 20 else -2) if axis is None else pin(known_size(axis)))
    require(along < x.rank - 1, "the last axis holds the parts of a complex number", error=InvalidArgument)
    rows, half_spectrum = _as_complex(x).move_axis(along, -2), inverse and onesided
    given = rows.shape[-2]
    length = known_size(dft_length) if dft_length is not None else 2 * (given - 1) if half_spectrum else given
    require(length > 0, "the length of the transform must be positive, and is {}", length, error=InvalidArgument)
    rows = padded(rows, (0, 0), (length - given, 0))
    y = transform(_mirrored(rows) if half_spectrum else rows, bool(inverse), site.target.lanes(FLOAT64))
    if onesided:
        y = y.slice(-1, 0, 1) if inverse else y.slice(-2, 0, length // 2 + 1)
    return (y / length if inverse else y).move_axis(-2, along).as_type(x.type)


@lowering("STFT", since=17)
def stft(
    signal: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int = 1,
    site: Site,
) -> Tensor:
    require(signal.rank in (2, 3), "the shape {} is not that of signals", signal.shape, error=InvalidArgument)
    samples, step = _as_complex(signal if signal.rank == 3 else signal.unsqueeze(2)), known_size(frame_step)
    batch, total, _ = samples.shape
    length = known_size(frame_length) if frame_length is not None else total if window is None else window.size
    for condition in step > 0, length > 0, length <= total:
        message = "frames of length {} and step {} do not fit a signal of length {}"
        require(condition, message, length, step, total, error=InvalidArgument)
    shape = batch, (total - length) // step + 1, length, 2
    frames = compute(shape, lambda n, frame, i, part: samples[n, frame * step + i, part])
    if window is not None:
        require_shape(window, "the window", length)
        frames *= window.as_type(FLOAT64).unsqueeze(1)
    spectra = transform(frames, False, site.target.lanes(FLOAT64))
    return spectra.slice(-2, 0, length // 2 + 1 if onesided else length).as_type(signal.type)


def _as_complex(x: Tensor) -> Tensor:
    parts = pin(x.shape[-1])
    require(parts in (1, 2), "the last dimension of the shape {} must be 1 or 2", x.shape, error=InvalidArgument)
    return padded(x.as_type(FLOAT64), (0,), (2 - parts,))


def _mirrored(spectrum: Tensor) -> Tensor:
    """The spectrum of a real signal, given its lower half."""
    length = spectrum.shape[-2]

    def element(*i: Size) -> Expr:
        *row, k, part = i
        value = spectrum[*row, sizes.least(k, length - k), part]
        return where(as_expr(2 * k > length) & as_expr(part > 0), -value, value)

    return compute(spectrum.shape, element)


@lowering("MelWeightMatrix", since=17)
def mel_weight_matrix(
    num_mel_bins: Tensor,
    dft_length: Tensor,
    sample_rate: Tensor,
    lower_edge_hertz: Tensor,
    upper_edge_hertz: Tensor,
    *,
    output_datatype: int = 1,
) -> Tensor:
    length, rate = known_size(dft_length), scalar(sample_rate, "sample_rate").cast(FLOAT64)
    shape = valid_shape((length // 2 + 1, known_size(num_mel_bins)))
    # The mel scale is this logarithm, up to a factor that cancels.
    low, high = (
        libm("log1p", scalar(edge, "an edge").cast(FLOAT64) / 700) for edge in (lower_edge_hertz, upper_edge_hertz)
    )
    failure = KernelError("the edges of the mel bins are out of range for the sample rate")

    def corner(n: Size) -> Expr:
        frequency = floor(700 * libm("expm1", low + (high - low) / (shape[1] + 2) * n) * (length + 1) / rate)
        return check((frequency >= 0) & (frequency <= shape[0]), frequency, failure)

    corners = compute((shape[1] + 2,), corner).stored()

    def weight(frequency: Size, mel: Size) -> Expr:
        at, left, peak, right = as_expr(frequency, FLOAT64), corners[mel], corners[mel + 1], corners[mel + 2]
        slope = where(at < peak, (at - left) / (peak - left), (right - at) / (right - peak))
        return where(at.eq(peak), 1, where((at > left) & (at < right), slope, 0))

    return compute(shape, weight).as_type(numeric_type(output_datatype))
