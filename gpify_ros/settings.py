"""The nodes' settings, as `config/gpify.yaml` holds them."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from gpify_ros.errors import InputError
from gpify_ros.status import is_reserved

ANY_LABEL = "*"
DEVICE = r"auto|cpu|cuda(?::(\d{1,3}))?"


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, use_attribute_docstrings=True
    )


class ClassifierSettings(Settings):
    model: str = ""
    """The model folder that `gpify train` wrote."""
    device: str = Field(default="auto", pattern=f"^(?:{DEVICE})$")
    """auto, cpu, cuda or cuda:N."""
    image_transport: Literal["raw", "compressed"] = "raw"
    """raw, or compressed for the topic `image` plus /compressed."""
    autostart: bool = True
    """Configure and activate at once, without a lifecycle manager."""
    threshold: float = Field(default=0.0, ge=0, le=2, strict=True)
    """Replaces the model's threshold. 0 keeps the model's own, and 2 accepts nothing."""
    max_rate: float = Field(default=0.0, ge=0, strict=True)
    """The most frames to judge in a second. 0 is no limit."""
    threads: int = Field(default=0, ge=0, le=1024, strict=True)
    """The most CPU cores to judge a frame with. 0 takes them all."""
    compile: bool = False
    """On a GPU, spend up to a minute on faster kernels before going active."""
    save_declined: str = ""
    """A folder for declined frames, at most one a second. Empty saves none."""
    save_limit_mb: float = Field(default=500.0, gt=0, strict=True)
    """Saving stops while that folder holds this many megabytes."""


class GateSettings(Settings):
    allowed_labels: tuple[str, ...] = Field(default=(ANY_LABEL,), min_length=1)
    """The labels that may open the gate, such as [grass, gravel]. "*" is any."""
    unlock_after: int = Field(default=3, ge=1, strict=True)
    """How many fresh, accepted frames in a row, with one label, open the gate."""
    lock_after: int = Field(default=1, ge=1, strict=True)
    """How many declined frames in a row lock it."""
    timeout: float = Field(default=0.5, gt=0, le=3600, strict=True)
    """It locks when the newest accepted frame is this many seconds old."""
    future_tolerance: float = Field(default=0.1, ge=0, le=3600, strict=True)
    """How many seconds a stamp may be ahead of the gate's clock."""
    use_receipt_time: bool = False
    """For a camera with no usable clock: a frame's age counts from when its verdict came."""
    allow_repeated_images: bool = False
    """For a simulator or a test publisher: a picture that comes again counts as a new one."""
    heartbeat_period: float = Field(default=0.1, ge=0.001, le=3600, strict=True)
    """Seconds between messages while no verdict comes."""

    @field_validator("allowed_labels", mode="before")
    @classmethod
    def _one_label_is_a_list(cls, labels: Any) -> Any:
        return [labels] if isinstance(labels, str | int) else labels

    def allows(self, label: str) -> bool:
        listed = label in self.allowed_labels or ANY_LABEL in self.allowed_labels
        return listed and not is_reserved(label)

    def labels_outside(self, classes: Iterable[str]) -> list[str]:
        """The allowed labels that a model with these classes can never give."""
        return sorted(set(self.allowed_labels) - {ANY_LABEL, *filter(self.allows, classes)})


Chosen = TypeVar("Chosen", bound=Settings)
# Both nodes read one file, so each meets the other's names.
NAMES = {*ClassifierSettings.model_fields, *GateSettings.model_fields, "use_sim_time"}


def checked(kind: type[Chosen], values: Mapping[str, Any]) -> Chosen:
    """Refuses a bad value, and a name that is nearly a setting's."""
    for name in values.keys() - NAMES:
        if meant := get_close_matches(name.lower().rpartition(".")[2], NAMES, 1, cutoff=0.8):
            raise InputError(f"there is no setting {name}: write {meant[0]}")
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        raise InputError(
            f"{name} is {values[name]!r}: {first['msg']}. {kind.model_fields[name].description}"
        ) from error
