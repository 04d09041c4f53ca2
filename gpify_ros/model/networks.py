"""Builds backbones from timm's and torchvision's registries."""

from pathlib import Path
from typing import Any, Literal

import timm
import torchvision
from timm.models.vision_transformer import VisionTransformer
from torch import nn

from gpify_ros.errors import InputError, brief
from gpify_ros.model.backbone import Backbone
from gpify_ros.model.manifest import DEFAULT_BACKBONE, BackboneSpec, Preprocessing

SIZE = 224
INCEPTIONS = ("googlenet", "inception_v3")
"""The torchvision networks that have auxiliary heads and may transform their input."""


def empty_backbone(spec: BackboneSpec, preprocessing: Preprocessing) -> Backbone:
    """The architecture alone, for stored weights to fill. It never uses the network."""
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
    if final_only:
        return "final"
    if isinstance(network, VisionTransformer) and network.num_prefix_tokens:
        return "tokens" if len(network.blocks) > 3 else "final"
    stages = getattr(network, "feature_info", ())
    return "stages" if hasattr(network, "forward_intermediates") and len(stages) >= 3 else "final"
