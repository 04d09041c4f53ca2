"""A frozen network that turns pixels into features: how it is built, run and stored.

timm and torchvision are imported only to build one, because a cached runtime needs neither.
"""

import hashlib
import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import safetensors.torch
import torch
from torch import Tensor, nn

from gpify_ros.errors import InputError, brief
from gpify_ros.images.preprocessing import Preprocessing
from gpify_ros.model.manifest import BackboneSpec
from gpify_ros.settings import DEFAULT_BACKBONE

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


def serialised(tensors: dict[str, Tensor]) -> bytes:
    # safetensors refuses tensors that are strided or share memory.
    return safetensors.torch.save({name: t.contiguous().clone() for name, t in tensors.items()})


@dataclass
class Weights:
    """The network is built only when it is asked for, so a cached runtime never imports timm."""

    spec: BackboneSpec
    preprocessing: Preprocessing
    data: bytes
    digest: str

    @staticmethod
    def of(backbone: Backbone) -> "Weights":
        data = serialised(backbone.network.state_dict())
        digest = hashlib.sha256(data).hexdigest()
        weights = Weights(backbone.spec, backbone.preprocessing, data, digest)
        vars(weights)["backbone"] = backbone
        return weights

    @cached_property
    def backbone(self) -> Backbone:
        backbone = empty_backbone(self.spec, self.preprocessing)
        try:
            backbone.network.load_state_dict(safetensors.torch.load(self.data))
        except RuntimeError as error:
            raise InputError(
                f"this {self.spec.library} builds {self.spec.name} differently from the one that "
                "trained the model: install the version that `gpify info` lists"
            ) from error
        return backbone

    @property
    def size(self) -> int:
        return self.preprocessing.size

    @property
    def identity(self) -> str:
        """All that decides the features of a square of pixels."""
        levels = self.preprocessing.model_dump_json(include={"size", "mean", "std"})
        return f"{self.digest} {self.spec.model_dump_json()} {levels}"


INCEPTIONS = ("googlenet", "inception_v3")
"""The torchvision networks that have auxiliary heads and may transform their input."""


def empty_backbone(spec: BackboneSpec, preprocessing: Preprocessing) -> Backbone:
    """The architecture alone, for stored weights to fill. It never uses the network."""
    import timm

    if not is_registered(spec.name, spec.library):
        raise InputError(
            f"this {spec.library} has no backbone {spec.name!r}: upgrade {spec.library}"
        )
    if spec.library == "timm":
        size = preprocessing.size if spec.sized else None
        network = timm.create_model(spec.name, num_classes=0, img_size=size)
    else:
        network = torchvision_network(spec.name)
        parent, _, name = last_layer(network).rpartition(".")
        setattr(network.get_submodule(parent), name, nn.Identity())
    return Backbone(network, spec, preprocessing)


def torchvision_network(name: str, classes: int = 1000) -> nn.Module:
    """A whole classifier, for stored weights to fill."""
    import torchvision

    # These warn unless they are told whether to initialise.
    options = {"init_weights": False} if name in INCEPTIONS else {}
    network: nn.Module = torchvision.models.get_model(name, num_classes=classes, **options)
    return network


def new_backbone(
    name: str,
    weights: Path | None = None,
    *,
    pretrained: bool = True,
    size: int | None = None,
    final_only: bool = False,
) -> Backbone:
    """A timm backbone, with its weights from Hugging Face, from a local file, or at random."""
    import timm

    name, config = timm_entry(name)
    if weights is not None and not weights.is_file():
        raise InputError(f"{weights} is not a file: give the backbone's weights to --weights")
    local = weights and {"file": str(weights), "custom_load": weights.suffix == ".npz"}
    sized = config.fixed_input_size
    # DINOv2 takes any multiple of its patch. Other fixed-size networks keep their own size.
    size = size or (config.input_size[-1] if sized and "dinov2" not in name else SIZE)
    try:
        network = timm.create_model(
            name,
            pretrained=pretrained,
            pretrained_cfg_overlay=local,
            num_classes=0,
            img_size=size if sized else None,
        )
    except Exception as error:  # From timm, the hub's client, safetensors or torch.
        if weights is None:
            raise download_failure(name, error) from error
        raise InputError(
            f"{weights} does not hold weights for {name} ({brief(error)}): "
            "name its architecture with --backbone"
        ) from error
    spec = BackboneSpec(name=name, sized=sized, features=feature_kind(network, final_only))
    return Backbone(network, spec, Preprocessing(size=size, mean=config.mean, std=config.std))


def timm_entry(name: str) -> tuple[str, Any]:
    """The name with its tag, and the configuration of its pretrained weights."""
    import timm

    name = name.removeprefix("hf-hub:").removeprefix("hf_hub:").removeprefix("timm/")
    if not is_registered(name, "timm"):
        raise InputError(
            f"timm has no backbone {name!r}: give a name such as {DEFAULT_BACKBONE} or "
            "efficientnet_b0, and a local file with --weights"
        )
    try:
        config = timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError as error:
        raise InputError(f"timm has no weights {name!r}: leave out or mend the tag") from error
    return f"{name.partition('.')[0]}.{config.tag}" if config.tag else name, config


def download_failure(name: str, error: Exception) -> InputError:
    return InputError(
        f"cannot download {name} ({brief(error)}): "
        "check the name and the connection, or give a local file with --weights"
    )


def is_registered(name: str, library: str) -> bool:
    import timm
    import torchvision

    if library == "torchvision":
        return name in torchvision.models.list_models(torchvision.models)
    # timm reads a name with a colon as a place to fetch a configuration from.
    return ":" not in name and timm.is_model(name)


def last_layer(network: nn.Module) -> str:
    """The name of a classifier's head."""
    names = [name for name, layer in network.named_modules() if isinstance(layer, nn.Linear)]
    if not names:
        raise InputError(
            f"{type(network).__name__} does not end in a linear layer: use GPify.fit from Python"
        )
    return str(names[-1])


def feature_kind(network: nn.Module, final_only: bool) -> Literal["tokens", "stages", "final"]:
    from timm.models.vision_transformer import VisionTransformer

    if final_only:
        return "final"
    if isinstance(network, VisionTransformer) and network.num_prefix_tokens:
        return "tokens" if len(network.blocks) > 3 else "final"
    stages = getattr(network, "feature_info", ())
    return "stages" if hasattr(network, "forward_intermediates") and len(stages) >= 3 else "final"
