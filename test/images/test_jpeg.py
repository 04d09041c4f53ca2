import io
import re
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import simplejpeg
from PIL import Image, ImageOps
from skimage import data

from gpify_ros.errors import BadImageError
from gpify_ros.images.decode import decode_message
from gpify_ros.images.photos import read_photo

CAT = Image.fromarray(data.chelsea()[:235, 60:383])
HALF_GREY = CAT.copy()
HALF_GREY.paste((128, 128, 128), (0, 100, *CAT.size))
EOI, STRAY = b"\xff\xd9", bytes(range(1, 25))


def saved(picture, **options):
    picture.save(file := io.BytesIO(), "jpeg", quality=90, **options)
    return file.getvalue()


def by_opencv(picture, *options):
    return cv2.imencode(".jpg", np.array(picture), options)[1].tobytes()


def without_huffman_tables(jpeg):
    return jpeg[: jpeg.index(b"\xff\xc4")] + jpeg[jpeg.index(b"\xff\xda") :]


def rare_subsampling(picture):
    """A 4:2:0 picture's data, under a header that lays its units of six blocks out otherwise."""
    jpeg = saved(picture.resize((320, 256)))
    at = jpeg.index(b"\xff\xc0") + 5
    return jpeg[:at] + b"\x02\x00\x00\xa0\x03\x01\x14" + jpeg[at + 7 :]


RESTARTS = (cv2.IMWRITE_JPEG_RST_INTERVAL, 21)
KINDS = {
    "4:2:0": saved,
    "4:2:2": lambda picture: saved(picture, subsampling=1),
    "optimised": lambda picture: saved(picture, optimize=True),
    "progressive": lambda picture: saved(picture, progressive=True),
    "grey": lambda picture: saved(picture.convert("L")),
    "CMYK": lambda picture: saved(picture.convert("CMYK")),
    "restarts": lambda picture: by_opencv(picture, *RESTARTS),
    "progressive restarts": lambda p: by_opencv(p, *RESTARTS, cv2.IMWRITE_JPEG_PROGRESSIVE, 1),
    "MJPEG": lambda picture: without_huffman_tables(saved(picture, subsampling=1)),
    "rare subsampling": rare_subsampling,
}
QUIRKS = {
    "none": lambda jpeg: jpeg,
    "padding": lambda jpeg: jpeg + bytes(999),
    "a stale frame behind": lambda jpeg: jpeg + jpeg[:999],
    "stray bytes at the end": lambda jpeg: jpeg[:-2] + STRAY + EOI,
    "zeros at the end": lambda jpeg: jpeg[:-2] + bytes(999) + EOI,
    "fill bytes": lambda jpeg: re.sub(rb"(?=\xff[\xd0-\xd7\xd9])", b"\xff\xff", jpeg),
    "stray bytes before scans": lambda jpeg: jpeg.replace(b"\xff\xda", STRAY + b"\xff\xda"),
    "stray bytes before restarts": lambda jpeg: re.sub(rb"(?=\xff[\xd0-\xd7])", b"\1" * 9, jpeg),
    "unknown JFIF version": lambda jpeg: jpeg.replace(b"JFIF\0\1", b"JFIF\0\3"),
    "zeros in the scan header": lambda j: j.replace(b"\x03\x11\x00\x3f\x00", b"\x03\x11\0\0\0"),
}


def decoded(jpeg, min_decode_size=None):
    return decode_message(SimpleNamespace(format="jpeg", data=jpeg), min_decode_size)


def by_pillow(jpeg, min_decode_size):
    picture = Image.open(io.BytesIO(jpeg))
    if min_decode_size:
        picture.draft("RGB", (min_decode_size, min_decode_size))
    return picture.convert("RGB")


@pytest.mark.parametrize("kind", KINDS)
def test_a_whole_jpeg_gives_pillows_pixels_whatever_its_quirks(kind):
    for jpeg in map(KINDS[kind], (CAT, HALF_GREY)):
        for name, quirk in QUIRKS.items():
            for min_decode_size in (None, 100, 50, 1):
                found, expected = (
                    decoded(quirk(jpeg), min_decode_size),
                    by_pillow(quirk(jpeg), min_decode_size),
                )
                assert np.array_equal(found, expected), (name, min_decode_size)


@pytest.mark.parametrize("quirk", QUIRKS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_lost_end_or_lost_packets_are_refused_whatever_the_quirks(kind, quirk):
    jpeg, random = KINDS[kind](CAT), np.random.default_rng(0)
    for start in random.integers(len(jpeg) // 5, len(jpeg) - 3000, 3):
        # A progressive scan can lose data and still add up. The next test has those.
        for rest in (EOI, jpeg[start + 1024 :])[: 1 if kind == "progressive" else 2]:
            for min_decode_size in (None, 1):
                with pytest.raises(BadImageError):
                    decoded(QUIRKS[quirk](jpeg[:start] + rest), min_decode_size)


def test_a_progressive_jpeg_is_refused_for_each_loss_that_libjpeg_notices():
    jpeg, noticed = KINDS["progressive"](CAT), 0
    for start in range(1000, len(jpeg) - 2000, 300):
        damaged = jpeg[:start] + jpeg[start + 1024 :]
        try:
            simplejpeg.decode_jpeg(damaged)
        except ValueError:
            noticed += 1
            with pytest.raises(BadImageError):
                decoded(damaged)
    assert noticed > 50


@pytest.mark.parametrize("kind", ["4:2:0", "grey", "restarts", "MJPEG"])
def test_zeros_in_place_of_lost_packets_are_refused(kind):
    jpeg = KINDS[kind](CAT)
    for end in (7000, len(jpeg) - 2, len(jpeg)):
        with pytest.raises(BadImageError, match="damaged"):
            decoded(jpeg[:5000] + bytes(end - 5000) + jpeg[end:])


@pytest.mark.parametrize("kind", ["progressive", "restarts"])
def test_a_cut_at_a_marker_is_refused(kind):
    jpeg = QUIRKS["stray bytes before restarts"](KINDS[kind](CAT))
    cuts = [found.start() for found in re.finditer(rb"\xff[\xd0-\xd7\xda]", jpeg)][1:]
    assert len(cuts) > 8
    for cut in cuts:
        with pytest.raises(BadImageError, match="damaged"):
            decoded(jpeg[:cut] + EOI)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_is_turned_upright_and_its_thumbnail_hides_no_damage(tmp_path, orientation):
    exif, path = Image.Exif(), tmp_path / "cat.jpg"
    exif[0x0112], exif[0x927C] = orientation, saved(CAT.resize((16, 16)))
    path.write_bytes(jpeg := saved(CAT, exif=exif))
    np.testing.assert_array_equal(read_photo(path), ImageOps.exif_transpose(Image.open(path)))
    path.write_bytes(jpeg[: len(jpeg) // 2] + EOI)
    with pytest.raises(BadImageError, match=r"cat\.jpg: the JPEG is truncated or damaged"):
        read_photo(path)
