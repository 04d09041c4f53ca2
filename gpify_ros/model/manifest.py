"""The description of a model that `manifest.json` holds. See docs/model-folder.md."""

from typing import Literal

from pydantic import Field

from gpify_ros.confidence.evidence import Evidence, Reference
from gpify_ros.decision import DecisionRule
from gpify_ros.images.preprocessing import Frozen, Preprocessing


class BackboneSpec(Frozen):
    library: Literal["timm", "torchvision"] = "timm"
    name: str
    """A name in that library's registry."""
    sized: bool
    """Whether the architecture has to be built for its input size."""
    features: Literal["tokens", "stages", "final"]


class Schedule(Frozen):
    """How a backbone is trained."""

    from_scratch: bool
    epochs: int
    batch: int
    """Over all processes together."""
    learning_rate: float
    cosine: bool


class Manifest(Frozen):
    classes: tuple[str, ...] = Field(min_length=2)
    photos_per_class: tuple[int, ...]
    """A class with none is never accepted."""
    least_contrasts: tuple[float, ...]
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

    def decision_rule(self) -> DecisionRule:
        has_photos = [count > 0 for count in self.photos_per_class]
        return DecisionRule.for_classes(
            has_photos, self.classes, self.least_contrasts, self.threshold
        )
