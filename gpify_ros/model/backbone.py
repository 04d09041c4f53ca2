"""A frozen timm network that turns pixels into one feature vector."""

from pathlib import Path
from typing import Any

import timm
import torch
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn
from torch.nn.functional import interpolate, normalize

from gpify_ros.errors import InputError
from gpify_ros.model.manifest import DEFAULT_BACKBONE, BackboneSpec, Preprocessing

SIZE = 224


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
        """Features of normalised `(N, 3, size, size)` images. Each depth has equal weight."""
        if self.spec.features == "tokens":
            blocks = self.network.forward_intermediates(
                images,
                indices=3,
                return_prefix_tokens=True,
                norm=True,
                output_fmt="NLC",
                intermediates_only=True,
            )
            parts = [prefix[:, 0] for _, prefix in blocks] + [blocks[-1][0].mean(1)]
        elif self.spec.features == "stages":
            last, stages = self.network.forward_intermediates(images, indices=3)
            parts = [stage.mean((2, 3)) for stage in stages[:-1]]
            parts.append(self.network.forward_head(last, pre_logits=True))
        else:
            parts = [self.network(images)]
        return torch.cat([normalize(part.float()) for part in parts], dim=1)


def empty_backbone(spec: BackboneSpec, preprocessing: Preprocessing) -> Backbone:
    """The architecture alone, for stored weights to fill. It never uses the network."""
    if not _is_registered(spec.name):
        raise InputError(f"timm {timm.__version__} has no backbone {spec.name!r}: upgrade timm")
    network = _create(spec.name, preprocessing.size if spec.sized else None, pretrained=False)
    return Backbone(network, spec, preprocessing)


def pretrained_backbone(name: str, weights: Path | None = None) -> Backbone:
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
    spec = BackboneSpec(name=name, sized=sized, features=_feature_kind(network))
    return Backbone(network, spec, Preprocessing(size=size, mean=config.mean, std=config.std))


def _is_registered(name: str) -> bool:
    # timm reads a name with a colon as a place to fetch a configuration from.
    return ":" not in name and timm.is_model(name)


def _create(name: str, size: int | None, **source: Any) -> nn.Module:
    network: nn.Module = timm.create_model(name, num_classes=0, img_size=size, **source)
    return network


def _feature_kind(network: nn.Module) -> Any:
    if isinstance(network, VisionTransformer) and network.num_prefix_tokens:
        return "tokens"
    stages = getattr(network, "feature_info", ())
    return "stages" if hasattr(network, "forward_intermediates") and len(stages) >= 3 else "final"
