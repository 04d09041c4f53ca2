"""Eager PyTorch in float32: the reference, and the runtime of last resort."""

from copy import deepcopy

import numpy as np
import torch
from torch import nn

from gpify_ros.model.backbone import Backbone


class PlainRuntime:
    workers = 2

    def __init__(self, backbone: Backbone, tail: nn.Module, device: torch.device) -> None:
        self.name = "plain float32"
        self._device = device
        self._resize = backbone.resize
        network = nn.Sequential(backbone, tail)
        self._network = network if device.type == "cpu" else deepcopy(network).to(device)

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        with torch.inference_mode():
            pixels = self._resize(torch.from_numpy(rgb)).to(self._device)
            return np.asarray(self._network(pixels)[0].cpu().numpy())
