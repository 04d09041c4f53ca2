"""Turns camera messages and picture files into `H x W x 3` uint8 RGB arrays, without ROS."""

import re
from functools import cache
from io import BytesIO
from typing import Any, NamedTuple, Protocol

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile
from PIL.TiffImagePlugin import BITSPERSAMPLE, TiffImageFile

from gpify_ros.errors import BadImageError, DepthImageError
from gpify_ros.images.jpeg import decode_jpeg

MAX_PIXELS = 80_000_000
UNPARSABLE = "the message cannot be deserialised"
TOO_LARGE = f"over the limit of {MAX_PIXELS // 10**6} megapixels"
# 4095 of 65535 is grey level 16, and JPEG adds a few.
_TOP_OF_12_BITS = 20
# Hot pixels, and the counters that some cameras write into a frame's first pixels.
_STRAY_SHARE = 0.002

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "PPM", "GIF")
_PNG_OF_16_BITS = re.compile(rb"\x89PNG.{8}IHDR.{8}\x10(?P<colour_type>.)", re.DOTALL)

RAW, COMPRESSED = IMAGE_KINDS = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")


class Reduced(np.ndarray):
    """A picture that was decoded at a half, a quarter or an eighth of its sides."""

    full_size: tuple[int, int]


def full_size(rgb: np.ndarray) -> tuple[int, int]:
    """The width and height that the camera gave."""
    return getattr(rgb, "full_size", (rgb.shape[1], rgb.shape[0]))


def check_size(width: int, height: int) -> None:
    if width < 1 or height < 1:
        raise BadImageError(f"the image is empty ({width} x {height})")
    if width * height > MAX_PIXELS:
        raise BadImageError(f"{width} x {height} is {TOO_LARGE}")


def to_8_bits(pixels: np.ndarray, bits: int = 16) -> np.ndarray:
    """Scale 16-bit values as cv_bridge does."""
    if pixels.dtype == np.uint8:
        return pixels
    return cv2.convertScaleAbs(pixels.astype(np.uint16), alpha=255 / (2**bits - 1))


def check_range(rgb: np.ndarray) -> None:
    """For a picture that had 16 bits. Brightening it would be a guess at its bits, or at depth."""
    rows = rgb[::4]
    if np.count_nonzero(rows > _TOP_OF_12_BITS) <= _STRAY_SHARE * rows.size:
        raise BadImageError(
            "its values fill only the bottom of their 16 bits, as those of a 10-bit or 12-bit "
            "sensor, a depth map or a dark scene do: use 8 bits, or scale them to the whole range"
        )


def decode_picture(data: bytes, *, upright: bool, min_decode_size: int | None = None) -> np.ndarray:
    """`upright` applies EXIF rotation. A JPEG may come `Reduced`, down to `min_decode_size`."""
    try:
        picture: Image.Image = Image.open(BytesIO(data), formats=_FORMATS)
        check_size(*(size := picture.size))
        draft = (
            picture.draft("RGB", (min_decode_size, min_decode_size)) if min_decode_size else None
        )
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


@cache
def _types(store: str) -> Any:
    """Both image types are the same in every distribution, so no bag need define them."""
    from rosbags.typesys import Stores, get_typestore  # Slow to import, and photos need none.

    return get_typestore(Stores[store])


def parse_message(payload: bytes, kind: str, ros1: bool = False) -> Any:
    try:
        if ros1:
            return _types("ROS1_NOETIC").deserialize_ros1(memoryview(payload), kind)
        return _parse_cdr(memoryview(payload), kind)
    except Exception as error:  # rosbags raises whatever its generated code runs into.
        raise BadImageError(UNPARSABLE) from error


def _parse_cdr(payload: memoryview, kind: str) -> Any:
    """rclpy ignores what follows a message. rosbags' `deserialize_cdr` allows only 3 bytes."""
    store = _types("ROS2_HUMBLE")
    definition = store.get_msgdef(kind)
    parsers = {b"\0\0": definition.deserialize_cdr_be, b"\0\1": definition.deserialize_cdr_le}
    return parsers[bytes(payload[:2])](payload[4:], 0, definition.cls, store)[0]


def prepare_parser(kind: str) -> None:
    """rosbags writes a type's parser on first use, which a first frame should not wait for."""
    _types("ROS2_HUMBLE").get_msgdef(kind)


class RawMessage(Protocol):
    height: int
    width: int
    encoding: str
    is_bigendian: int
    step: int
    data: Any


class CompressedMessage(Protocol):
    format: str
    data: Any


class _Packed(NamedTuple):
    channels: int
    depth: int
    """Bytes for each channel."""
    to_rgb: int | None


_COLOURS = {
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    "mono": (1, cv2.COLOR_GRAY2RGB),
    # ROS names a Bayer pattern from its first row, and OpenCV from its second.
    "bayer_rggb": (1, cv2.COLOR_BayerBG2RGB),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2RGB),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2RGB),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2RGB),
}
_PACKED = {
    f"{name}{8 * depth}": _Packed(channels, depth, to_rgb)
    for name, (channels, to_rgb) in _COLOURS.items()
    for depth in (1, 2)
}
_PACKED |= {
    # These name no colour order. They come from OpenCV programs, so it is OpenCV's.
    "8uc1": _PACKED["mono8"],
    "8uc3": _PACKED["bgr8"],
    "8uc4": _PACKED["bgra8"],
    **dict.fromkeys(("uyvy", "yuv422"), _Packed(2, 1, cv2.COLOR_YUV2RGB_UYVY)),
    **dict.fromkeys(("yuyv", "yuv422_yuy2"), _Packed(2, 1, cv2.COLOR_YUV2RGB_YUY2)),
}
_YUV420 = {"nv12": cv2.COLOR_YUV2RGB_NV12, "nv21": cv2.COLOR_YUV2RGB_NV21}
# BT.601 at video range, as OpenCV decodes the other YUV encodings. It has no code for 4:4:4.
_YUV_TO_RGB = np.array([[1.164, 0, 1.596], [1.164, -0.391, -0.813], [1.164, 2.018, 0]])
_YUV_TO_RGB = np.c_[_YUV_TO_RGB, -_YUV_TO_RGB @ (16, 128, 128)]
_DEPTH = re.compile(r"16uc1|32fc1|64fc1|compresseddepth")
_DEPTH_WORDS = {"depth", "depthmap", "disparity", "distance", "range"}
_PICTURE_WORDS = {
    "ir",
    "infra",
    "infrared",
    "amplitude",
    "intensity",
    "thermal",
    "mono",
    "color",
    "rgb",
}
# Fewer spare bytes than this in a row are alignment, whatever they hold.
_SMALL_PADDING = 16


def decode_message(message: Any, min_decode_size: int | None = None, topic: str = "") -> np.ndarray:
    """Either kind. A JPEG may come smaller, with sides of `min_decode_size` or more."""
    refuse_named_depth(message, topic)
    if header := getattr(message, "header", None):
        refuse_named_depth(message, header.frame_id)
    return (
        decode_compressed(message, min_decode_size)
        if hasattr(message, "format")
        else decode_raw(message)
    )


def refuse_named_depth(message: Any, name: str) -> None:
    """Some drivers send millimetres as `mono16`. Only the topic's or the frame's name tells."""
    if not _names_depth(name):
        return
    if hasattr(message, "format"):
        grey = "mono16" in message.format.lower() or is_16_bit_grey_png(bytes(message.data[:32]))
    else:
        grey = message.encoding.lower() == "mono16"
    if grey:
        raise DepthImageError(
            f"16-bit grey from {name[:80]!r} is a depth image: "
            "use the camera's colour or mono topic"
        )


def _names_depth(name: str) -> bool:
    """The last part that says either counts, so `/depth_camera/ir/image` is a picture."""
    for part in reversed(name.split("/")):
        words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", part)}
        if words & (_DEPTH_WORDS | _PICTURE_WORDS):
            return bool(words & _DEPTH_WORDS)
    return False


def decode_raw(message: RawMessage) -> np.ndarray:
    """The frame as RGB. It may share the message's memory."""
    encoding = message.encoding.lower()
    _refuse_depth(message.encoding)
    width, height = message.width, message.height
    check_size(width, height)
    if encoding in _YUV420:
        _check_even(message, width, height)
        return cv2.cvtColor(_rows(message, height * 3 // 2, width), _YUV420[encoding])
    if encoding == "nv24":
        return _decode_nv24(message)
    if encoding not in _PACKED:
        raise BadImageError(
            f"the encoding {message.encoding[:40]!r} is not supported: "
            "set the camera to rgb8, bgr8, mono8, a Bayer pattern or YUV"
        )
    channels, depth, to_rgb = _PACKED[encoding]
    if channels == 2:
        _check_even(message, width)
    rows = _rows(message, height, width * channels * depth)
    _check_padding(message, channels * depth)
    if depth == 2:
        rows = to_8_bits(np.ascontiguousarray(rows).view(">u2" if message.is_bigendian else "<u2"))
    pixels = rows.reshape(height, width, channels)
    rgb = pixels if to_rgb is None else cv2.cvtColor(pixels, to_rgb)
    if depth == 2:
        check_range(rgb)
    return rgb


def decode_compressed(message: CompressedMessage, min_decode_size: int | None = None) -> np.ndarray:
    """The frame as RGB. The format reads `ORIGINAL; CODEC compressed PIXELS`, or anything else."""
    _refuse_depth(message.format)
    original, _, rest = message.format.lower().partition(";")
    pixels = rest.partition("compressed")[2].strip()
    layout = _PACKED.get(original.strip())
    if original.startswith("bayer") and not pixels and layout and layout.to_rgb is not None:
        mosaic = decode_picture(bytes(message.data), upright=False)[..., 0]
        rgb = cv2.cvtColor(np.ascontiguousarray(mosaic), layout.to_rgb)
    else:
        rgb = decode_picture(bytes(message.data), upright=False, min_decode_size=min_decode_size)
    if layout and layout.depth == 2:
        # The publisher may have scaled it to 8 bits already.
        check_range(rgb)
    if pixels.startswith("rgb"):
        # OpenCV's encoder took these RGB pixels for BGR.
        cv2.cvtColor(rgb, cv2.COLOR_BGR2RGB, dst=rgb)
    return rgb


def _refuse_depth(description: str) -> None:
    if _DEPTH.search(description.lower()):
        raise DepthImageError(
            f"{description[:40]!r} is a depth image: use the camera's colour or mono topic"
        )


def _check_even(message: RawMessage, *sides: int) -> None:
    if any(side % 2 for side in sides):
        raise BadImageError(
            f"{message.encoding} pairs its pixels, so it cannot be "
            f"{message.width} x {message.height}"
        )


def _rows(message: RawMessage, count: int, used: int) -> np.ndarray:
    """`(count, used)` bytes, without the padding at the end of each row."""
    data = np.frombuffer(message.data, np.uint8)
    if message.step < used:
        raise BadImageError(f"a step of {message.step} bytes is too short for a row of {used}")
    if len(data) < count * message.step:
        raise BadImageError(f"the data is cut short: {len(data)} of {count * message.step} bytes")
    if len(data) > count * message.step:
        raise BadImageError(
            f"the data is too long for its height and step: {len(data)} bytes, "
            f"not {count * message.step}"
        )
    return data.reshape(count, message.step)[:, :used]


def _check_padding(message: RawMessage, pixel_bytes: int) -> None:
    """Four channels sent as `rgb8` would pass for padded rows, but for what the padding holds."""
    used = message.width * pixel_bytes
    if message.step % message.width or message.step - used < _SMALL_PADDING:
        return
    padding = _rows(message, message.height, message.step)[:, used:]
    if padding.min() != padding.max():
        raise BadImageError(
            f"a step of {message.step} bytes holds {message.step // message.width} bytes of data "
            f"for each pixel, but {message.encoding} has {pixel_bytes}: "
            "check the camera's encoding and width"
        )


def _decode_nv24(message: RawMessage) -> np.ndarray:
    """A plane of Y, then a plane of U and V pairs whose rows are twice as long."""
    width, height = message.width, message.height
    luma = _rows(message, 3 * height, width)[:height]
    pairs = _rows(message, 3 * height, message.step)[height:].reshape(height, -1, 2)[:, :width]
    return cv2.transform(np.dstack([luma, pairs]), _YUV_TO_RGB)
