"""From a frame to the pixels that the network sees: region, crop and resize."""

import math
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import cv2
import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict

from gpify_ros.decision import Roi
from gpify_ros.errors import InputError
from gpify_ros.images.decode import full_size
from gpify_ros.images.photos import read_photo

if TYPE_CHECKING:
    from torch import Tensor

_FORM = "give LEFT,TOP,WIDTH,HEIGHT as shares of the frame, such as 0.25,0.5,0.5,0.5, or in pixels"

# A message's pixels are read-only. They are only read here, and a copy costs as much as the resize.
warnings.filterwarnings("ignore", "The given NumPy array is not writable", module=__name__)


@dataclass(frozen=True)
class Region:
    """In shares of the frame's width and height, so that it holds at any resolution."""

    left: float = 0.0
    top: float = 0.0
    width: float = 1.0
    height: float = 1.0

    def __post_init__(self) -> None:
        for start, size in ((self.left, self.width), (self.top, self.height)):
            if not 0 <= start < start + size <= 1 + 1e-9:
                raise InputError(f"the region is empty or reaches outside the frame: {_FORM}")

    def box(self, width: int, height: int) -> tuple[int, int, int, int]:
        """Left, top, width and height in pixels. It always holds at least one."""
        left, columns = _span(self.left, self.width, width)
        top, rows = _span(self.top, self.height, height)
        return left, top, columns, rows

    def crop(self, rgb: np.ndarray) -> np.ndarray:
        left, top, width, height = self.box(rgb.shape[1], rgb.shape[0])
        return rgb[top : top + height, left : left + width]


class Frozen(BaseModel):
    """A part of a model's manifest."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class CentreCrop(Frozen):
    """How a user's own classifier takes its square from the region."""

    scaled: int
    """The region's shorter side is resized to this, and the square is cut from the middle."""
    squash: bool = False
    """Both sides are."""
    filter: Literal["bilinear", "bicubic"]


class Preprocessing(Frozen):
    region: Region = Region()
    crop: CentreCrop | None = None
    size: int
    """Without a crop, the whole region is resized to this square."""
    resize: Literal["antialiased bilinear"] = "antialiased bilinear"
    mean: tuple[float, float, float]
    std: tuple[float, float, float]

    @property
    def min_decode_size(self) -> int | None:
        """A frame with sides this long loses nothing that the resize would keep."""
        share = min(self.region.width, self.region.height)
        return None if self.crop else math.ceil(2 * self.size / share)


@dataclass(frozen=True)
class ImageBatch:
    """Crops of any sizes, on their way to a network that takes squares of `size`."""

    crops: Sequence[np.ndarray]
    size: int

    def __len__(self) -> int:
        return len(self.crops)

    @cached_property
    def pixels(self) -> np.ndarray:
        """`(N, size, size, 3)` uint8."""
        return np.stack([resize_square(crop, self.size) for crop in self.crops])

    def resized(self, chosen: np.ndarray) -> "ImageBatch":
        return ImageBatch(list(self.pixels[chosen]), self.size)


def _span(start: float, size: float, pixels: int) -> tuple[int, int]:
    first = min(round(start * pixels), pixels - 1)
    return first, max(1, min(round((start + size) * pixels), pixels) - first)


def parse_box(text: str) -> tuple[float, ...]:
    """Four numbers: shares of the frame, or whole pixels if any is over 1."""
    try:
        box = tuple(map(float, re.split(r"[,\s]+", text.strip())))
    except ValueError:
        box = ()
    if len(box) != 4 or (max(box) > 1 and not all(each.is_integer() for each in box)):
        raise InputError(f"--roi is {text!r}: {_FORM}")
    return box


def contrast(rgb: np.ndarray) -> float:
    """The spread of 16 x 16 cells, in grey levels. Each cell's mean evens out a sensor's noise."""
    rows, columns = (np.arange(64) * side // 64 for side in rgb.shape[:2])
    cells = cv2.resize(rgb[rows].take(columns, axis=1), (16, 16), interpolation=cv2.INTER_AREA)
    return float(cv2.meanStdDev(cells)[1].max())


def resize_square(rgb: np.ndarray, size: int) -> np.ndarray:
    """`(H, W, 3)` to `(size, size, 3)` with PIL's bilinear filter, which torch does faster."""
    import torch  # Reading a manifest needs this module, and should not wait for torch.

    if rgb.shape[:2] == (size, size):
        return np.ascontiguousarray(rgb)
    planes = torch.from_numpy(np.ascontiguousarray(rgb))[None].permute(0, 3, 1, 2)
    return np.ascontiguousarray(_bilinear(planes, (size, size))[0].permute(1, 2, 0).numpy())


def resize_on_device(images: "Tensor", size: int) -> "Tensor":
    """The same for `(N, H, W, 3)` on a GPU, which has no kernel for uint8.

    As on the CPU, the width goes first and each pass rounds half up. The grain would notice
    other rounding.
    """
    planes = images.permute(0, 3, 1, 2).float()
    for shape in ((images.shape[1], size), (size, size)):
        if planes.shape[2:] != shape:
            planes = (_bilinear(planes, shape) + 0.5).floor()
    return planes.permute(0, 2, 3, 1).contiguous()


def _bilinear(planes: "Tensor", shape: tuple[int, int]) -> "Tensor":
    from torch.nn.functional import interpolate

    return interpolate(planes, shape, mode="bilinear", antialias=True)


def crop_box(
    rgb: np.ndarray, box: np.ndarray, preprocessing: Preprocessing
) -> tuple[np.ndarray, Roi] | None:
    """`crop_frame` for what lies in a box. None if no pixel of the frame does."""
    if not np.isfinite(box).all():
        return None
    left, top, right, bottom = box.round().clip(0, rgb.shape[1::-1] * 2).astype(int).tolist()
    if left >= right or top >= bottom:
        return None
    pixels, roi = crop_frame(np.asarray(rgb)[top:bottom, left:right], preprocessing)
    return pixels, replace(roi, x_offset=left + roi.x_offset, y_offset=top + roi.y_offset)


def crop_frame(rgb: np.ndarray, preprocessing: Preprocessing) -> tuple[np.ndarray, Roi]:
    """The part of a frame that the model sees, and where it lies. It is not yet resized."""
    left, top, width, height = preprocessing.region.box(*full_size(rgb))
    region = preprocessing.region.crop(np.asarray(rgb))
    if preprocessing.crop is None:
        return region, Roi(left, top, height, width)
    pixels, inner = _centre(region, preprocessing.crop, preprocessing.size)
    return pixels, Roi(left + inner.x_offset, top + inner.y_offset, inner.height, inner.width)


def network_input(photo: Path, preprocessing: Preprocessing) -> np.ndarray:
    rgb = read_photo(photo, preprocessing.min_decode_size)
    return resize_square(crop_frame(rgb, preprocessing)[0], preprocessing.size)


def _centre(rgb: np.ndarray, crop: CentreCrop, size: int) -> tuple[np.ndarray, Roi]:
    """torchvision's `Resize` and then `CenterCrop`, with their rounding and through PIL."""
    whole = np.array(rgb.shape[1::-1])
    scaled = np.full(2, crop.scaled) if crop.squash else crop.scaled * whole // whole.min()
    start = np.round((scaled - size) / 2)
    first, end = start * whole / scaled, (start + size) * whole / scaled
    filter = Image.Resampling[crop.filter.upper()]
    pixels = Image.fromarray(rgb).resize((size, size), filter, (*first, *end))
    (left, top), (right, bottom) = first.astype(int).tolist(), np.ceil(end).astype(int).tolist()
    return np.array(pixels), Roi(left, top, bottom - top, right - left)
