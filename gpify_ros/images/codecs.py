"""Decodes JPEG, PNG and the other formats that photos are saved in."""

import re
from io import BytesIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile
from PIL.TiffImagePlugin import BITSPERSAMPLE, TiffImageFile

from gpify_ros.images.jpeg import decode_jpeg
from gpify_ros.images.pixels import (
    TOO_LARGE,
    BadImageError,
    Reduced,
    check_range,
    check_size,
    to_8_bits,
)

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "PPM", "GIF")
_PNG_OF_16_BITS = re.compile(rb"\x89PNG.{8}IHDR.{8}\x10(?P<colour_type>.)", re.DOTALL)


def decode_picture(data: bytes, *, upright: bool, enough: int | None = None) -> np.ndarray:
    """`upright` applies EXIF rotation. A JPEG may come `Reduced`, to sides of `enough` or more."""
    try:
        picture: Image.Image = Image.open(BytesIO(data), formats=_FORMATS)
        check_size(*(size := picture.size))
        draft = picture.draft("RGB", (enough, enough)) if enough else None
        decoded = picture.size
        if isinstance(picture, JpegImageFile):
            # A draft gives the box that the whole picture takes at the chosen scale.
            scale = round(size[0] / draft[1][2]) if draft else 1
            rgb = decode_jpeg(data, size, scale, cmyk=picture.mode == "CMYK")
            rgb = _turned(rgb, picture) if upright else rgb
        else:
            rgb = _by_pillow(picture, data, upright)
    except UnidentifiedImageError:
        raise BadImageError(f"it is not a picture in one of {', '.join(_FORMATS)}") from None
    except Image.DecompressionBombError:
        raise BadImageError(f"it is {TOO_LARGE}") from None
    except Exception as error:  # Pillow's decoders raise many types on damaged data.
        raise BadImageError(str(error)) from error
    if decoded == size:
        return rgb
    reduced = rgb.view(Reduced)
    reduced.full_size = size if rgb.shape[1::-1] == decoded else size[::-1]
    return reduced


def is_16_bit_grey_png(data: bytes) -> bool:
    header = _PNG_OF_16_BITS.match(data)
    return header is not None and header["colour_type"] == b"\0"


def _turned(rgb: np.ndarray, source: Image.Image) -> np.ndarray:
    if (orientation := source.getexif().get(ExifTags.Base.Orientation, 1)) == 1:
        return rgb
    picture = Image.fromarray(rgb)
    picture.getexif()[ExifTags.Base.Orientation] = orientation
    return np.array(ImageOps.exif_transpose(picture))


def _by_pillow(picture: Image.Image, data: bytes, upright: bool) -> np.ndarray:
    bits = _stored_bits(picture, data)
    if upright:
        ImageOps.exif_transpose(picture, in_place=True)
    if picture.mode == "F":
        raise BadImageError("it holds floating-point values, not colours")
    if picture.mode.startswith("I"):
        grey = np.asarray(picture)
        if grey.min() < 0 or grey.max() >= 2**16:
            raise BadImageError("it holds values outside 16 bits, not colours")
        # Pillow's own conversion clips 16-bit grey to white.
        picture = Image.fromarray(to_8_bits(grey, 12 if bits == 12 else 16))
    rgb = np.array(picture if picture.mode == "RGB" else picture.convert("RGB"))
    if bits >= 16:
        check_range(rgb)
    return rgb


def _stored_bits(picture: Image.Image, data: bytes) -> int:
    """For each channel. The mode does not tell, because Pillow reads 16-bit colour as 8."""
    if isinstance(picture, TiffImageFile):
        return int(max(picture.tag_v2.get(BITSPERSAMPLE, (1,))))
    if picture.format == "PPM":
        # Pillow itself scales by the largest value that the header gives.
        arguments = picture.tile[0][3]  # type: ignore[attr-defined]
        return 16 if arguments == "I;16B" or arguments[-1] == 2**16 - 1 else 8
    return 16 if _PNG_OF_16_BITS.match(data) else 8


def encode_jpeg(rgb: np.ndarray) -> bytes:
    """Good enough to train on."""
    jpeg = BytesIO()
    Image.fromarray(rgb).save(jpeg, "jpeg", quality=95, subsampling=0)
    return jpeg.getvalue()
