import cv2
import numpy as np
import pytest
from PIL import Image
from skimage import data

from gpify_ros.errors import BadImageError
from gpify_ros.images.decode import full_size
from gpify_ros.images.photos import find_photos, read_photo
from gpify_ros.images.preprocessing import resize_square

CAT = Image.fromarray(data.chelsea())


@pytest.mark.parametrize(
    ("name", "mode"),
    [("a.PNG", "RGBA"), ("a.webp", "RGB"), ("a.bmp", "RGB"), ("a.tif", "RGB"), ("a.jpg", "CMYK")],
)
def test_formats_give_the_same_picture(tmp_path, name, mode):
    CAT.convert(mode).save(tmp_path / name, quality=95)
    assert np.abs(read_photo(tmp_path / name) - np.asarray(CAT, float)).mean() < 2


def test_16_bit_grey_is_scaled_and_not_clipped(tmp_path):
    grey = np.asarray(CAT.convert("L"))
    Image.fromarray(grey * np.uint16(257)).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_photo(tmp_path / "a.png"), np.dstack([grey] * 3))


@pytest.mark.parametrize(
    "name", ["grey.png", "rgb.png", "grey.tif", "rgb.tif", "grey.pgm", "rgb.ppm"]
)
def test_12_bits_in_16_are_named_and_all_16_decode(tmp_path, name):
    rgb, path = np.array(CAT.convert("L").convert("RGB"))[:40, :60], tmp_path / name
    pixels = rgb if name.startswith("rgb") else rgb[..., 0]
    cv2.imwrite(str(path), pixels * np.uint16(257))
    np.testing.assert_array_equal(read_photo(path), rgb)
    cv2.imwrite(str(path), pixels * np.uint16(16))
    with pytest.raises(BadImageError, match=f"{name}: .* bottom of their 16 bits"):
        read_photo(path)


def test_a_tiff_that_declares_12_bits_is_scaled_by_them(tmp_path):
    packed, path = np.tile(np.uint8([0xFF, 0xF8, 0x08]), (4, 1)), tmp_path / "a.tif"
    Image.fromarray(packed).save(path)
    tiff = path.read_bytes()
    for entry, old, new in ((b"\0\1\4\0\1\0\0\0", 3, 2), (b"\2\1\3\0\1\0\0\0", 8, 12)):
        tiff = tiff.replace(entry + bytes([old]), entry + bytes([new]))  # The width, and the bits.
    path.write_bytes(tiff)
    assert read_photo(path)[0, :, 0].tolist() == [255, 128]


@pytest.mark.parametrize("value", [-1, 2**16])
def test_values_outside_16_bits_are_refused_and_not_wrapped(tmp_path, value):
    Image.fromarray(np.int32([[40000, value]])).save(tmp_path / "a.tif")
    with pytest.raises(BadImageError, match="outside 16 bits"):
        read_photo(tmp_path / "a.tif")


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    CAT.rotate(90, expand=True).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(read_photo(tmp_path / "a.png"), CAT)


@pytest.mark.parametrize("min_decode_size", [None, 1])
@pytest.mark.parametrize("kept", [0, 20, 5000])
def test_a_file_cut_short_is_refused_by_name(tmp_path, kept, min_decode_size):
    path = tmp_path / "cut.jpg"
    CAT.save(path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(BadImageError, match=r"cut\.jpg"):
        read_photo(path, min_decode_size)


@pytest.mark.parametrize("turned", [False, True])
def test_a_large_jpeg_comes_smaller_but_knows_its_size_and_shows_the_same(tmp_path, turned):
    exif, large = Image.Exif(), CAT.resize((2001, 1500))
    exif[0x0112] = 6 if turned else 1
    large.rotate(90 * turned, expand=True).save(tmp_path / "a.jpg", exif=exif, quality=90)
    small, whole = read_photo(tmp_path / "a.jpg", 448), read_photo(tmp_path / "a.jpg")
    assert (small.shape, full_size(small), full_size(whole)) == (
        (750, 1001, 3),
        *[(2001, 1500)] * 2,
    )
    assert np.abs(resize_square(small, 224).astype(int) - resize_square(whole, 224)).mean() < 1


def test_a_huge_picture_is_refused(tmp_path):
    Image.new("1", (9000, 9000)).save(tmp_path / "huge.png")
    with pytest.raises(BadImageError, match="80 megapixels"):
        read_photo(tmp_path / "huge.png")


def test_search_goes_deep_and_passes_over_litter_and_loops(tmp_path):
    wanted = [tmp_path / "B.JPG", tmp_path / "deep/er/猫 1.png"]
    for path in [*wanted, *(tmp_path / name for name in ("._B.JPG", "Thumbs.db", ".git/x.png"))]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    (tmp_path / "deep/loop").symlink_to(tmp_path)
    assert find_photos(tmp_path) == wanted
