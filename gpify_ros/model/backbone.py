"""A frozen network that turns pixels into one feature vector."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from gpify_ros.model.manifest import BackboneSpec, Preprocessing

# The spread of the centre-weighted mean, as a share of the frame's side.
CENTRE_STD = 0.16


class Backbone(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(
        self, network: nn.Module, spec: BackboneSpec, preprocessing: Preprocessing
    ) -> None:
        super().__init__()
        self.network: Any = network
        self.spec = spec
        self.preprocessing = preprocessing
        for name, values in (("mean", preprocessing.mean), ("std", preprocessing.std)):
            self.register_buffer(name, 255 * torch.tensor(values).view(3, 1, 1), persistent=False)
        self.eval().requires_grad_(False)

    def forward(self, pixels: Tensor) -> Tensor:
        """`(N, size, size, 3)` values from 0 to 255, to `(N, dim)` float32 features."""
        return self.embed(self.normalise(pixels).to(next(self.network.parameters()).dtype))

    def normalise(self, pixels: Tensor) -> Tensor:
        return (pixels.permute(0, 3, 1, 2).float() - self.mean) / self.std

    def embed(self, images: Tensor) -> Tensor:
        """Features of normalised `(N, 3, size, size)` images: their parts, end to end."""
        return torch.cat([part.float() for part in self._parts(images)], dim=1)

    def final_only(self) -> "Backbone":
        """The same network, giving only its final feature."""
        spec = self.spec.model_copy(update={"features": "final"})
        return Backbone(self.network, spec, self.preprocessing)

    def widths(self) -> tuple[int, ...]:
        size = self.preprocessing.size
        return tuple(part.shape[1] for part in self._parts(torch.zeros(1, 3, size, size)))

    def _parts(self, images: Tensor) -> list[Tensor]:
        """Earlier layers keep colour and texture. The network's own final feature comes last."""
        network = self.network
        if self.spec.features == "final":
            return [network(images)]
        if self.spec.features == "tokens":
            depth = len(network.blocks)
            last, (early, late) = network.forward_intermediates(
                images,
                indices=[depth // 4, depth - 2],
                return_prefix_tokens=True,
                norm=True,
                output_fmt="NLC",
            )
            patches = last[:, network.num_prefix_tokens :]
            parts = [_centre(early[0]), _centre(patches), patches.amax(1), late[1][:, 0]]
        else:
            last, stages = network.forward_intermediates(images, indices=3)
            maps = [stage.flatten(2).transpose(1, 2) for stage in stages[:-1]]
            parts = [*map(_centre, maps), *(cells.mean(1) for cells in maps)]
        return [*parts, network.forward_head(last, pre_logits=True)]


def _centre(cells: Tensor) -> Tensor:
    """The centre-weighted mean of a square of `(N, cells, width)` features."""
    side = math.isqrt(int(cells.shape[1]))
    offsets = (torch.arange(side, device=cells.device) + 0.5) / side - 0.5
    weights = (offsets.square() / (-2 * CENTRE_STD**2)).softmax(0)
    return (weights[:, None] * weights).flatten().to(cells.dtype) @ cells
