import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage import data

from gpify_ros import InputError, Model
from gpify_ros.data.dataset import region_of
from gpify_ros.decision import Roi
from gpify_ros.images.preprocessing import Region, parse_box
from gpify_ros.training.train import NetworkSource, train_model

EDGE = 200


def with_a_cat_at_the_edge(frame, side):
    """A 16:9 frame, whose centre crop would end 280 px from either edge."""
    clean = cv2.resize(frame, (1280, 720))
    spoiled, cat = clean.copy(), cv2.resize(data.cat()[:, 100:300], (EDGE, 720))
    spoiled[:, slice(0, EDGE) if side == "left" else slice(-EDGE, None)] = cat
    return clean, spoiled


@pytest.mark.parametrize("side", ["left", "right"])
def test_an_unknown_thing_at_the_very_edge_is_declined(ground_model, drive, side):
    pairs = [with_a_cat_at_the_edge(step.frame, side) for step in drive[::4] if step.known]
    clean, spoiled = (
        [ground_model(frame).accepted for frame in frames] for frames in zip(*pairs, strict=True)
    )
    assert sum(clean) >= 5
    assert not any(spoiled)


def test_a_model_trains_on_its_region_and_sees_nothing_outside_it(few_photos, drive, tmp_path):
    def trained(name):
        train_model(few_photos, tmp_path / name, NetworkSource("resnet18"), roi=(80, 0, 240, 240))
        return next((tmp_path / name).glob("scorer-*")).name

    first = trained("first")
    for path in few_photos.glob("*/*"):
        Image.fromarray(np.array(Image.open(path)) * (np.arange(320) >= 80)[:, None]).save(path)
    assert trained("second") == first
    clean, spoiled = map(
        Model.load(tmp_path / "first"), with_a_cat_at_the_edge(drive[0].frame, "left")
    )
    assert clean == spoiled
    assert clean.roi == Roi(x_offset=320, y_offset=0, height=720, width=960)


@given(st.floats(0, 0.99), st.floats(1e-6, 1), st.integers(1, 500), st.integers(1, 500))
def test_a_region_holds_a_pixel_and_stays_inside_any_frame(start, share, width, height):
    region = Region(start, start, share * (1 - start), share * (1 - start))
    _, _, columns, rows = region.box(width, height)
    assert region.crop(np.empty((height, width, 3))).shape == (rows, columns, 3)
    assert min(rows, columns) >= 1


@pytest.mark.parametrize(
    "text",
    [
        "",
        "1,2,3",
        "0,5,0,5,0,5,0,5",
        "0.5,0,0.6,1",
        "0,0,0,1",
        "nan,0,1,1",
        "0,0,321,9",
        "0,0,1.5,1",
    ],
)
def test_a_bad_region_is_refused(few_photos, text):
    with pytest.raises(InputError, match="LEFT,TOP,WIDTH,HEIGHT"):
        region_of(parse_box(text), [few_photos / "brick/0.png"])


def test_pixels_are_refused_where_photos_differ_in_size(few_photos):
    Image.new("RGB", (640, 480)).save(few_photos / "brick/large.png")
    with pytest.raises(InputError, match=r"large\.png differ in size"):
        region_of((0, 0, 100, 100), sorted(few_photos.glob("brick/*")))
