"""Turns `--roi` into the model's region."""

from collections.abc import Sequence
from pathlib import Path

from gpify_ros.errors import InputError
from gpify_ros.images.photos import read_photo
from gpify_ros.images.pixels import full_size
from gpify_ros.images.region import Region
from gpify_ros.threads import READERS, threaded_map


def region_of(box: Sequence[float], photos: Sequence[Path]) -> Region:
    """A box in pixels means one thing only if all the photos have one size."""
    if max(box) <= 1:
        return Region(*box)
    width, height = first = full_size(read_photo(photos[0], enough=1))
    sides = (width, height, width, height)
    region = Region(*(value / side for value, side in zip(box, sides, strict=True)))
    shapes = threaded_map(lambda path: full_size(read_photo(path, enough=1)), photos, READERS)
    for path, shape in zip(photos, shapes, strict=True):
        if shape != first:
            raise InputError(
                f"--roi is in pixels, but {photos[0]} and {path} differ in size: "
                "give it as shares of the frame, such as 0.25,0.5,0.5,0.5"
            )
    return region
