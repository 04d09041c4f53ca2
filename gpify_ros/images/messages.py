"""Decodes `sensor_msgs/Image` and `CompressedImage`, with no need for ROS itself."""

import re
from typing import Any, NamedTuple, Protocol

import cv2
import numpy as np

from gpify_ros.images.codecs import decode_picture, is_16_bit_grey_png
from gpify_ros.images.pixels import (
    BadImageError,
    DepthImageError,
    check_range,
    check_size,
    to_8_bits,
)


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


def decode_message(message: Any, enough: int | None = None) -> np.ndarray:
    """Either kind. A JPEG may come smaller, with sides of `enough` or more."""
    if header := getattr(message, "header", None):
        refuse_named_depth(message, header.frame_id)
    return decode_compressed(message, enough) if hasattr(message, "format") else decode_raw(message)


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


def decode_compressed(message: CompressedMessage, enough: int | None = None) -> np.ndarray:
    """The frame as RGB. The format reads `ORIGINAL; CODEC compressed PIXELS`, or anything else."""
    _refuse_depth(message.format)
    original, _, rest = message.format.lower().partition(";")
    pixels = rest.partition("compressed")[2].strip()
    layout = _PACKED.get(original.strip())
    if original.startswith("bayer") and not pixels and layout and layout.to_rgb is not None:
        mosaic = decode_picture(bytes(message.data), upright=False)[..., 0]
        rgb = cv2.cvtColor(np.ascontiguousarray(mosaic), layout.to_rgb)
    else:
        rgb = decode_picture(bytes(message.data), upright=False, enough=enough)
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
