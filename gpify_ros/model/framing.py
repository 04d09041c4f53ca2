"""From a frame to the pixels that the network sees."""

import warnings
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from gpify_ros.images.photos import read_photo
from gpify_ros.images.pixels import full_size
from gpify_ros.model.manifest import CentreCrop, Preprocessing
from gpify_ros.model.result import Roi

# A message's pixels are read-only. They are only read here, and a copy costs as much as the resize.
warnings.filterwarnings("ignore", "The given NumPy array is not writable", module=__name__)


def resize(frame: Tensor, size: int) -> Tensor:
    """`(H, W, 3)` to `(size, size, 3)` with PIL's bilinear filter, on the frame's own device.

    A CPU resizes in uint8, and CUDA has no such kernel.
    """
    if frame.shape[:2] == (size, size):
        return frame
    planes = frame[None].permute(0, 3, 1, 2)
    planes = planes if planes.is_cpu else planes.float()
    return interpolate(planes, (size, size), mode="bilinear", antialias=True)[0].permute(1, 2, 0)


def squared(rgb: np.ndarray, size: int) -> np.ndarray:
    frame = torch.from_numpy(np.ascontiguousarray(rgb))
    return np.ascontiguousarray(resize(frame, size).numpy())


def framed(rgb: np.ndarray, preprocessing: Preprocessing) -> tuple[np.ndarray, Roi]:
    """The part of a frame that is judged, and where it lies. A runtime resizes it if need be."""
    left, top, width, height = preprocessing.region.box(*full_size(rgb))
    region = preprocessing.region.crop(np.asarray(rgb))
    if preprocessing.crop is None:
        return region, Roi(left, top, height, width)
    pixels, inner = _centre(region, preprocessing.crop, preprocessing.size)
    return pixels, Roi(left + inner.x_offset, top + inner.y_offset, inner.height, inner.width)


def network_input(photo: Path, preprocessing: Preprocessing) -> np.ndarray:
    rgb = read_photo(photo, preprocessing.enough)
    return squared(framed(rgb, preprocessing)[0], preprocessing.size)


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
