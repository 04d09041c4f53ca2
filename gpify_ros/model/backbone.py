"""A frozen timm network that turns pixels into one feature vector."""

import math
from pathlib import Path
from typing import Any

import timm
import torch
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn
from torch.nn.functional import interpolate

from gpify_ros.errors import InputError
from gpify_ros.model.manifest import DEFAULT_BACKBONE, BackboneSpec, Preprocessing

SIZE = 224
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

    def resize(self, frame: Tensor) -> Tensor:
        """`(H, W, 3)` to `(1, size, size, 3)`, on the frame's own device.

        It is PIL's bilinear filter. A CPU resizes in uint8, and CUDA has no such kernel.
        """
        size = (self.preprocessing.size,) * 2
        planes = frame[None].permute(0, 3, 1, 2)
        if planes.shape[2:] != size:
            planes = planes if planes.is_cpu else planes.float()
            planes = interpolate(planes, size, mode="bilinear", antialias=True)
        return planes.permute(0, 2, 3, 1)

    def forward(self, pixels: Tensor) -> Tensor:
        """`(N, size, size, 3)` values from 0 to 255, to `(N, dim)` float32 features."""
        images = (pixels.permute(0, 3, 1, 2).float() - self.mean) / self.std
        return self.embed(images.to(next(self.network.parameters()).dtype))

    def embed(self, images: Tensor) -> Tensor:
        """Features of normalised `(N, 3, size, size)` images: their parts, end to end."""
        return torch.cat([part.float() for part in self._parts(images)], dim=1)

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


def empty_backbone(spec: BackboneSpec, preprocessing: Preprocessing) -> Backbone:
    """The architecture alone, for stored weights to fill. It never uses the network."""
    if not _is_registered(spec.name):
        raise InputError(f"timm {timm.__version__} has no backbone {spec.name!r}: upgrade timm")
    network = _create(spec.name, preprocessing.size if spec.sized else None, pretrained=False)
    return Backbone(network, spec, preprocessing)


def pretrained_backbone(
    name: str, weights: Path | None = None, *, final_only: bool = False
) -> Backbone:
    """A timm backbone, with its weights from Hugging Face or from a local file."""
    name = name.removeprefix("hf-hub:").removeprefix("timm/")
    if not _is_registered(name):
        raise InputError(
            f"timm has no backbone {name!r}: give a name such as {DEFAULT_BACKBONE} or "
            "efficientnet_b0, and a local file with --weights"
        )
    if weights is not None and not weights.is_file():
        raise InputError(f"{weights} is not a file: give the backbone's weights to --weights")
    local = weights and {"file": str(weights), "custom_load": weights.suffix == ".npz"}
    try:
        config = timm.get_pretrained_cfg(name)
        assert config is not None, "timm lists no pretrained weights for it"
        name = f"{name.partition('.')[0]}.{config.tag}".rstrip(".") if config.tag else name
        sized = config.fixed_input_size
        # DINOv2 takes any multiple of its patch. Other fixed-size networks keep their own size.
        size = config.input_size[-1] if sized and "dinov2" not in name else SIZE
        network = _create(
            name, size if sized else None, pretrained=True, pretrained_cfg_overlay=local
        )
    except Exception as error:  # From timm, the hub's client, safetensors or torch.
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:160]}"
        if weights is not None:
            raise InputError(
                f"{weights} does not hold weights for {name} ({cause}): "
                "name its architecture with --backbone"
            ) from error
        raise InputError(
            f"cannot get {name} from Hugging Face ({cause}): "
            "check the name and the connection, or give a local file with --weights"
        ) from error
    kind: Any = "final" if final_only else _feature_kind(network)
    spec = BackboneSpec(name=name, sized=sized, features=kind)
    return Backbone(network, spec, Preprocessing(size=size, mean=config.mean, std=config.std))


def _is_registered(name: str) -> bool:
    # timm reads a name with a colon as a place to fetch a configuration from.
    return ":" not in name and timm.is_model(name)


def _create(name: str, size: int | None, **source: Any) -> nn.Module:
    network: nn.Module = timm.create_model(name, num_classes=0, img_size=size, **source)
    return network


def _feature_kind(network: nn.Module) -> str:
    if isinstance(network, VisionTransformer) and network.num_prefix_tokens:
        return "tokens" if len(network.blocks) > 3 else "final"
    stages = getattr(network, "feature_info", ())
    return "stages" if hasattr(network, "forward_intermediates") and len(stages) >= 3 else "final"
