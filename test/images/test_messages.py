import pickle
import subprocess
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from recorder import STORES, image_bytes
from skimage import data

from gpify_ros.errors import BadImageError, DepthImageError
from gpify_ros.images.decode import (
    RAW,
    decode_compressed,
    decode_message,
    decode_raw,
    parse_message,
)

# Smooth, so that what differs is the colour and not the interpolation.
RGB = cv2.GaussianBlur(data.chelsea()[100:196, 150:278], (0, 0), 1)
BGR = np.ascontiguousarray(RGB[..., ::-1])
HEIGHT, WIDTH, _ = RGB.shape
BAYER = ("rggb", "bggr", "gbrg", "grbg")
BYTES_PER_PIXEL = {
    "rgb8": 3,
    "bgr8": 3,
    "rgba8": 4,
    "bgra8": 4,
    "mono8": 1,
    "yuv422": 2,
    "rgb16": 6,
    "bgr16": 6,
    "rgba16": 8,
    "bgra16": 8,
    "mono16": 2,
    **{f"bayer_{pattern}8": 1 for pattern in BAYER},
}
CV_BRIDGE = """
import pickle, sys, cv_bridge, sensor_msgs.msg
images = [sensor_msgs.msg.Image(**fields) for fields in pickle.load(sys.stdin.buffer)]
pixels = [cv_bridge.CvBridge().imgmsg_to_cv2(image, "rgb8").tobytes() for image in images]
pickle.dump(pixels, sys.stdout.buffer)
"""


def raw(encoding, rows, padding=0, big_endian=False):
    rows = np.ascontiguousarray(rows).reshape(len(rows), -1).view(np.uint8)
    rows = np.pad(rows, ((0, 0), (0, padding)), constant_values=77)
    return SimpleNamespace(
        encoding=encoding,
        height=HEIGHT,
        width=WIDTH,
        step=rows.shape[1],
        is_bigendian=big_endian,
        data=rows.tobytes(),
    )


def compressed(format_string, pixels, suffix=".png"):
    return SimpleNamespace(format=format_string, data=cv2.imencode(suffix, pixels)[1].tobytes())


def mosaic(pattern):
    tile = np.array(["rgb".index(colour) for colour in pattern]).reshape(2, 2)
    return np.take_along_axis(RGB, np.tile(tile, (HEIGHT // 2, WIDTH // 2))[..., None], 2)


def error(pixels):
    return np.abs(pixels.astype(int) - RGB).mean()


def test_pixels_match_cv_bridge():
    random = np.random.default_rng(0)
    messages = [
        raw(encoding, random.integers(0, 256, (HEIGHT, WIDTH * size), np.uint8))
        for encoding, size in BYTES_PER_PIXEL.items()
    ]
    python = ["/usr/bin/env", "-i", "/usr/bin/python3", "-c"]
    if subprocess.run([*python, "import cv_bridge, sensor_msgs"], capture_output=True).returncode:
        pytest.skip("the system's Python has no cv_bridge")
    fields = pickle.dumps([vars(message) for message in messages])
    oracle = pickle.loads(subprocess.check_output([*python, CV_BRIDGE], input=fields))
    for message, expected in zip(messages, oracle, strict=True):
        assert decode_raw(message).tobytes() == expected, message.encoding


@pytest.mark.parametrize("padding", [0, 1, 4, WIDTH])
@pytest.mark.parametrize("big_endian", [False, True])
def test_padding_and_byte_order_change_nothing(padding, big_endian):
    wide = (BGR * np.uint16(257) ^ 1).astype(">u2" if big_endian else "<u2")
    for encoding, rows in (("rgb8", RGB), ("8UC3", BGR), ("bgr16", wide)):
        np.testing.assert_array_equal(decode_raw(raw(encoding, rows, padding, big_endian)), RGB)


@pytest.mark.parametrize("pattern", BAYER)
def test_bayer_keeps_red_and_blue_apart(pattern):
    assert error(decode_raw(raw(f"bayer_{pattern}8", mosaic(pattern)))) < 4
    assert error(decode_raw(raw(f"bayer_{pattern}16", mosaic(pattern) * np.uint16(257)))) < 4
    message = compressed(f"bayer_{pattern}8; png compressed ", mosaic(pattern))
    assert error(decode_compressed(message)) < 4


@pytest.mark.parametrize("padding", [0, 6])
def test_yuv_layouts_give_the_picture_back(padding):
    bt601 = [[65.481, 128.553, 24.966], [-37.797, -74.203, 112], [112, -93.786, -18.214]]
    yuv = (RGB / 255 @ np.transpose(bt601) + (16, 128, 128)).round().astype(np.uint8)
    y, uv = yuv[..., 0], yuv[..., 1:]
    chroma = uv[:, ::2].reshape(HEIGHT, WIDTH)
    layouts = {
        **dict.fromkeys(("uyvy", "yuv422"), np.dstack([chroma, y])),
        **dict.fromkeys(("yuyv", "yuv422_yuy2"), np.dstack([y, chroma])),
        "nv12": np.r_[y, chroma[::2]],
        "nv21": np.r_[y, uv[::2, ::2, ::-1].reshape(-1, WIDTH)],
    }
    for encoding, rows in layouts.items():
        assert error(decode_raw(raw(encoding, rows, padding))) < 2, encoding
    nv24 = raw("nv24", y, padding)
    nv24.data += raw("nv24", uv, 2 * padding).data
    assert error(decode_raw(nv24)) < 1


@pytest.mark.parametrize(
    ("format_string", "pixels"),
    [
        ("jpeg", BGR),
        ("jpg", BGR),
        ("", BGR),
        ("rgb8; jpeg compressed bgr8", BGR),
        ("bgr8; jpeg compressed rgb8", RGB),
        ("bgr8; jpeg compressed ", BGR),
    ],
)
def test_format_strings_give_true_colours(format_string, pixels):
    assert error(decode_compressed(compressed(format_string, pixels, ".jpg"))) < 3


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"encoding": "16UC1"}, "depth"),
        ({"encoding": "32FC1"}, "depth"),
        ({"encoding": "h264"}, "'h264' is not supported"),
        ({"data": b"short"}, "cut short"),
        ({"step": 5}, "step"),
        ({"height": HEIGHT - 1}, "too long"),
        ({"width": WIDTH - 1, "step": 3 * WIDTH - 3}, "too long"),
        ({"encoding": "mono8", "step": WIDTH}, "too long"),
        ({"encoding": "nv12", "step": WIDTH}, "too long"),
        ({"encoding": "mono8"}, "3 bytes of data for each pixel, but mono8 has 1"),
        ({"encoding": "yuyv"}, "3 bytes of data for each pixel, but yuyv has 2"),
        ({"width": 0}, "empty"),
        ({"width": 10**5, "height": 10**5}, "80 megapixels"),
        ({"encoding": "yuyv", "width": 127}, "pairs"),
    ],
)
def test_bad_frames_are_refused_with_the_cause(change, cause):
    with pytest.raises(BadImageError, match=cause):
        decode_raw(SimpleNamespace(**vars(raw("rgb8", RGB)) | change))


def test_compressed_depth_and_half_a_jpeg_are_refused():
    with pytest.raises(BadImageError, match="depth"):
        decode_compressed(compressed("16UC1; compressedDepth png", BGR))
    half = compressed("jpeg", BGR, ".jpg")
    half.data = half.data[: len(half.data) // 2]
    with pytest.raises(BadImageError, match="truncated"):
        decode_compressed(half)


@pytest.mark.parametrize("bits", [8, 10, 12])
def test_few_bits_in_16_are_named_and_not_decoded_as_dark(bits):
    def widened(pixels):
        wide = (pixels / pixels.max() * (2**bits - 1)).astype(np.uint16)
        wide[0, 0] = 65535
        return wide

    grey, opaque = widened(RGB[..., 0]), np.full((HEIGHT, WIDTH), 65535, np.uint16)
    for message in (
        raw("mono16", grey),
        raw("mono16", grey.astype(">u2"), 2, big_endian=True),
        raw("rgba16", np.dstack([widened(RGB), opaque])),
        raw("bayer_rggb16", widened(mosaic("rggb"))),
        compressed("png", grey),
        compressed("tiff", widened(BGR), ".tiff"),
        compressed("bayer_rggb16; png compressed ", widened(mosaic("rggb"))),
        compressed("mono16; jpeg compressed mono8", (grey >> 8).astype(np.uint8), ".jpg"),
    ):
        with pytest.raises(BadImageError, match="bottom of their 16 bits"):
            decode_message(message)


def test_a_dim_picture_in_16_bits_and_a_dark_one_in_8_decode():
    for message, rgb in (
        (raw("rgb16", RGB // 4 * np.uint16(257)), RGB // 4),
        (compressed("png", BGR // 32), RGB // 32),
    ):
        np.testing.assert_array_equal(decode_message(message), rgb)


def test_16_bit_grey_in_a_depth_frame_is_depth():
    grey, header = (
        RGB[..., 0] * np.uint16(257),
        SimpleNamespace(frame_id="d435_depth_optical_frame"),
    )
    for message in (raw("mono16", grey), compressed("png", grey), compressed("mono16; png", grey)):
        assert decode_message(message).shape == RGB.shape
        with pytest.raises(DepthImageError, match="d435_depth_optical_frame"):
            decode_message(SimpleNamespace(**vars(message), header=header))
    assert error(decode_message(SimpleNamespace(**vars(raw("rgb8", RGB)), header=header))) == 0


@given(st.integers(1, 9), st.binary(max_size=300), st.booleans())
def test_what_follows_a_serialised_message_is_ignored_and_a_cut_is_not(width, padding, little):
    image = STORES[2].deserialize_cdr(image_bytes(RGB[:3, :width], 0), RAW)
    payload = bytes(STORES[2].serialize_cdr(image, RAW, little_endian=little))
    found = decode_message(parse_message(payload + padding, RAW))
    np.testing.assert_array_equal(found, RGB[:3, :width])
    with pytest.raises(BadImageError, match="deserialised"):
        parse_message(payload[: -1 - len(padding)], RAW)


@settings(max_examples=600)
@given(
    st.builds(
        SimpleNamespace,
        encoding=st.sampled_from([*BYTES_PER_PIXEL, "nv12", "nv24", "bayer_rggb16", "", "?"]),
        height=st.integers(0, 5),
        width=st.integers(0, 5),
        step=st.integers(0, 45),
        is_bigendian=st.booleans(),
        data=st.none() | st.integers(0, 400).map(bytes),
    )
)
def test_any_header_gives_a_picture_or_a_bad_image(message):
    if message.data is None:
        planes = {"nv12": 1.5, "nv24": 3}.get(message.encoding, 1)
        message.data = b"\x80" * int(planes * message.height * message.step)
    try:
        rgb = decode_raw(message)
    except BadImageError:
        return
    assert (rgb.shape, rgb.dtype) == ((message.height, message.width, 3), np.uint8)
