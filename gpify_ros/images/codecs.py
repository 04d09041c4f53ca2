"""Decodes JPEG, PNG and the other formats that photos are saved in."""

from io import BytesIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from gpify_ros.images.pixels import TOO_LARGE, BadImageError, Reduced, check_size, to_8_bits

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "PPM", "GIF")


def decode_picture(data: bytes, *, upright: bool, enough: int | None = None) -> np.ndarray:
    """`upright` applies EXIF rotation. A JPEG may come `Reduced`, to sides of `enough` or more."""
    try:
        picture: Image.Image = Image.open(BytesIO(data), formats=_FORMATS)
        check_size(*(size := picture.size))
        if enough:
            picture.draft("RGB", (enough, enough))
        decoded = picture.size
        if upright:
            ImageOps.exif_transpose(picture, in_place=True)
        if picture.mode == "F":
            raise BadImageError("it holds floating-point values, not colours")
        if picture.mode.startswith("I"):
            # Pillow's own conversion clips 16-bit grey to white.
            picture = Image.fromarray(to_8_bits(np.asarray(picture)))
        rgb = np.array(picture if picture.mode == "RGB" else picture.convert("RGB"))
    except UnidentifiedImageError:
        raise BadImageError(f"it is not a picture in one of {', '.join(_FORMATS)}") from None
    except Image.DecompressionBombError:
        raise BadImageError(f"it is {TOO_LARGE}") from None
    except Exception as error:  # Pillow's decoders raise many types on damaged data.
        raise BadImageError(str(error)) from error
    if decoded == size:
        return rgb
    reduced = rgb.view(Reduced)
    reduced.full_size = size if picture.size == decoded else size[::-1]
    return reduced


def encode_jpeg(rgb: np.ndarray) -> bytes:
    """Good enough to train on."""
    jpeg = BytesIO()
    Image.fromarray(rgb).save(jpeg, "jpeg", quality=95, subsampling=0)
    return jpeg.getvalue()
