"""ImageDecoder, which needs the optional package pillow."""

from __future__ import annotations

import io

import numpy as np

from jitort.ir import errors
from jitort.runtime.host.registry import host_operator

_FORMATS = "BMP", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP"
_PILLOW_MODES = {"RGB": "RGB", "BGR": "RGB", "Grayscale": "L"}


@host_operator("ImageDecoder")
def decode_image(encoded: np.ndarray, *, pixel_format: str = "RGB") -> np.ndarray:
    try:
        from PIL import Image
    except ImportError:
        raise errors.NotImplemented("ImageDecoder needs pillow: install jitort[images]") from None
    if pixel_format not in _PILLOW_MODES:
        raise errors.InvalidGraph(f"{pixel_format!r} is not a pixel format")
    mode = _PILLOW_MODES[pixel_format]
    try:
        image: Image.Image = Image.open(io.BytesIO(encoded.tobytes()), formats=_FORMATS)
        if image.mode.startswith("I;16"):  # pillow would clip these to 255.
            image = Image.fromarray((np.array(image) >> 8).astype(np.uint8))
        pixels = np.atleast_3d(np.array(image.convert(mode)))
    except Image.DecompressionBombError as error:
        raise errors.InvalidArgument(str(error)) from None
    except OSError:  # The standard asks for an empty image.
        return np.empty((0, 0, len(mode)), np.uint8)
    return pixels[..., ::-1] if pixel_format == "BGR" else pixels
