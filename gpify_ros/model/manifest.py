"""The description of a model that `manifest.json` holds. See docs/model-folder.md."""

import math
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from gpify_ros.confidence.evidence import Evidence, Reference
from gpify_ros.images.region import Region

DEFAULT_BACKBONE = "vit_small_patch14_dinov2.lvd142m"


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class BackboneSpec(_Frozen):
    library: Literal["timm", "torchvision"] = "timm"
    name: str
    """A name in that library's registry."""
    sized: bool
    """Whether the architecture has to be built for its input size."""
    features: Literal["tokens", "stages", "final"]


class CentreCrop(_Frozen):
    """How a user's own classifier takes its square from the region."""

    scaled: int
    """The region's shorter side is resized to this, and the square is cut from the middle."""
    squash: bool = False
    """Both sides are."""
    filter: Literal["bilinear", "bicubic"]


class Preprocessing(_Frozen):
    region: Region = Region()
    crop: CentreCrop | None = None
    size: int
    """Without a crop, the whole region is resized to this square."""
    resize: Literal["antialiased bilinear"] = "antialiased bilinear"
    mean: tuple[float, float, float]
    std: tuple[float, float, float]

    @property
    def enough(self) -> int | None:
        """A frame with sides this long loses nothing that the resize would keep."""
        share = min(self.region.width, self.region.height)
        return None if self.crop else math.ceil(2 * self.size / share)


class Schedule(_Frozen):
    """How a backbone is trained."""

    from_scratch: bool
    epochs: int
    batch: int
    """Over all processes together."""
    learning_rate: float
    cosine: bool


class Manifest(_Frozen):
    classes: tuple[str, ...] = Field(min_length=2)
    photos_per_class: tuple[int, ...]
    """A class with none is never accepted."""
    least_contrasts: tuple[float, ...] = ()
    """For each class. A frame with less is never accepted as that class."""
    backbone: BackboneSpec
    own_head: bool = False
    """Whether the network's own last layer classifies, or one that the recipe fitted."""
    schedule: Schedule | None = None
    preprocessing: Preprocessing
    feature_widths: tuple[int, ...]
    """Of the parts that make up the backbone's features. The final feature is last."""
    recipe: Literal["default", "paper"]
    reference: Reference | None
    """The set that gives `Pr` in the paper's recipe."""
    seed: int
    threshold: float = Field(gt=0)
    evidence: Evidence
    libraries: dict[str, str]
