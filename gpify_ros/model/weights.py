"""A backbone in the form that a model folder stores."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import safetensors.torch
from torch import Tensor

from gpify_ros.errors import InputError
from gpify_ros.model.backbone import Backbone
from gpify_ros.model.manifest import BackboneSpec, Preprocessing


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
        from gpify_ros.model.networks import empty_backbone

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
    def identity(self) -> str:
        """All that decides the features of a square of pixels."""
        levels = self.preprocessing.model_dump_json(include={"size", "mean", "std"})
        return f"{self.digest} {self.spec.model_dump_json()} {levels}"
