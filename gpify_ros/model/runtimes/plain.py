"""Eager PyTorch in float32: the reference, and the runtime of last resort."""

from copy import deepcopy

import numpy as np
import torch

from gpify_ros.confidence.cuda import full_float32
from gpify_ros.model.backbone import Backbone
from gpify_ros.model.framing import squared
from gpify_ros.model.readout import Readout, Whole


class PlainRuntime:
    workers = 2

    def __init__(self, backbone: Backbone, tail: Readout | None, device: torch.device) -> None:
        self.name = "plain float32"
        self._device = device
        self._size = backbone.preprocessing.size
        network = Whole(backbone, tail)
        self._network = network if device.type == "cpu" else deepcopy(network).to(device)

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        with torch.inference_mode(), full_float32(self._device):
            pixels = torch.from_numpy(squared(rgb, self._size))[None].to(self._device)
            return np.asarray(self._network(pixels)[0].cpu().numpy())
