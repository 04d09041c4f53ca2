import pickle
import subprocess
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage import data

from gpify_ros.images.messages import decode_compressed, decode_raw
from gpify_ros.images.pixels import BadImageError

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


@pytest.mark.parametrize("padding", [0, 1, 4])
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


@settings(max_examples=600)
@given(
    st.builds(
        SimpleNamespace,
        encoding=st.sampled_from([*BYTES_PER_PIXEL, "nv12", "nv24", "bayer_rggb16", "", "?"]),
        height=st.integers(0, 5),
        width=st.integers(0, 5),
        step=st.integers(0, 45),
        is_bigendian=st.booleans(),
        data=st.integers(0, 400).map(bytes),
    )
)
def test_any_header_gives_a_picture_or_a_bad_image(message):
    try:
        rgb = decode_raw(message)
    except BadImageError:
        return
    assert (rgb.shape, rgb.dtype) == ((message.height, message.width, 3), np.uint8)
