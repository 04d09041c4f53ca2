"""The nodes' settings, and the parameter files and arguments that give them.

ROS silently drops a setting under a name that matches no node, and all but one of several values.
A dropped `allowed_labels` would open the gate on any label, so each takes effect or is refused.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from io import BytesIO
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.events import AliasEvent

from gpify_ros.decision import is_reserved
from gpify_ros.errors import InputError

DEFAULT_BACKBONE = "vit_small_patch14_dinov2.lvd142m"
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
    """The most frames to classify in a second. 0 is no limit."""
    threads: int = Field(default=0, ge=0, le=1024, strict=True)
    """The most CPU cores to classify a frame with. 0 takes them all."""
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


MAX_BYTES = 2**20
NODE_NAMES: dict[type[Settings], str] = {ClassifierSettings: "gpify", GateSettings: "gpify_gate"}
_PARAMETERS = "ros__parameters"
_EVERY_NODE = "/**"
_COMMAND_LINE = 10**6
_ROS_OWN = re.compile(r"use_sim_time|start_type_description_service|qos_overrides\..*")
# One file may set a whole robot's nodes. These are words that the others have no use for.
_OUR_WORDS = re.compile(
    r"gpify|(?<![a-z])gate(?![a-z])|allow.*(label|class)|^(allowed|labels|classes)$|lock_after|"
    r"receipt_time|repeated_image|future_tolerance|save_declined|save_limit_mb",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Entry:
    """One value, as it was written."""

    source: str
    order: int
    """A later file outranks an earlier one, and the command line outranks them all."""
    node: str
    """A full name, which may hold wildcards."""
    name: str
    value: Any

    def reaches(self, node: str) -> bool:
        wildcards = {"*": r"/\w+", "**": r"(/\w+)*"}
        parts = (wildcards.get(part, re.escape(f"/{part}")) for part in self.node.split("/")[1:])
        return re.fullmatch("".join(parts), node) is not None

    @property
    def node_name(self) -> str:
        return self.node.rpartition("/")[2]

    @property
    def rank(self) -> tuple[int, int]:
        return self.order, sum("*" not in part for part in self.node.split("/"))


def read_settings(*paths: Path) -> tuple[ClassifierSettings, GateSettings]:
    """For a replay, whose nodes are in whichever namespace the files name."""
    if not paths:
        return ClassifierSettings(), GateSettings()
    entries = [entry for order, each in enumerate(paths) for entry in _file_entries(each, order)]
    path = " and ".join(map(str, paths))
    own = [each.node for each in entries if each.node_name in NODE_NAMES.values()]
    places = {re.sub(r"\*+", "any", node.rpartition("/")[0]) for node in own if "**" not in node}
    if len(places) > 1:
        raise InputError(
            f"{path}: it sets the nodes in several namespaces: keep only that of the bag's camera"
        )
    shared = [each.node[:-3] for each in entries if re.fullmatch(r"[\w/]+/\*\*", each.node)]
    place = next(iter(places or shared), "")

    def settings(kind: type[Chosen]) -> tuple[dict[str, Any], Chosen]:
        values = written_values(entries, kind, f"{place}/{NODE_NAMES[kind]}")
        return values, _checked(kind, values, path)

    (first, classifier), (second, gate) = settings(ClassifierSettings), settings(GateSettings)
    if not first and not second:
        raise InputError(
            f"{path}: no {_PARAMETERS} are for gpify or gpify_gate: see config/gpify.yaml"
        )
    return classifier, gate


def argument_entries(arguments: Sequence[str]) -> list[Entry]:
    """From each `--params-file` and `-p` that follows `--ros-args`."""
    # launch_ros hands a launch file's own values over in a file with such a name.
    from_launch = {each for each in arguments if Path(each).name.startswith("launch_params_")}
    entries, for_ros = [], False
    for order, (flag, text) in enumerate(pairwise(arguments)):
        for_ros = flag == "--ros-args" or (for_ros and flag != "--")
        if for_ros and flag == "--params-file":
            entries += _file_entries(Path(text), order + _COMMAND_LINE * (text in from_launch))
        elif for_ros and flag in ("-p", "--param"):
            target, _, value = text.partition(":=")
            node, _, name = target.rpartition(":")
            try:
                parsed = YAML(typ="safe").load(value)
            except YAMLError:
                parsed = value
            # Before that file, it is a SetParameter for all of the launch file's nodes.
            for_all = not from_launch.isdisjoint(arguments[order:])
            source, rank = ("SetParameter", order) if for_all else ("-p", 2 * _COMMAND_LINE)
            entries.append(Entry(source, rank, _full(node or "**"), name, parsed))
    return entries


def written_values(entries: Sequence[Entry], kind: type[Settings], node: str) -> dict[str, Any]:
    """This node's value for each of its settings that was written. `node` is its full name."""
    own = [each for each in entries if each.reaches(node)]
    for entry in own:
        _check_name(entry, entries, kind)
    values = {
        name: _winner(rivals, kind).value
        for name in kind.model_fields
        if (rivals := [each for each in own if each.name == name])
    }
    for entry in entries:
        lost = entry.name in kind.model_fields and not entry.reaches(node)
        if lost and _is_meant_for(entry, entries, node):
            in_force = values.get(entry.name, kind.model_fields[entry.name].default)
            if not _same(kind, entry.name, entry.value, in_force, entry.source):
                raise InputError(
                    f"{entry.source}: {entry.name} is under {entry.node}, so it would not reach "
                    f"{node}: put it under {node} or {_EVERY_NODE}"
                )
    return values


def _check_name(entry: Entry, entries: Sequence[Entry], kind: type[Settings]) -> None:
    """A name under a wildcard may be another node's. Any other must be this node's."""
    if entry.name in kind.model_fields or _ROS_OWN.fullmatch(entry.name):
        return
    shared = "*" in entry.node_name
    if entry.name in NAMES:
        other = next(each for each in NODE_NAMES if entry.name in each.model_fields)
        default = other.model_fields[entry.name].default
        values = [e.value for e in entries if e.name == entry.name and e.node != entry.node]
        # A launch file gives both nodes the same values, each under the node's own name.
        harmless = (
            shared
            or entry.order >= _COMMAND_LINE
            or any(
                _same(other, entry.name, entry.value, each, entry.source)
                for each in (default, *values)
            )
        )
        if entry.source == "-p" or not harmless:
            raise InputError(
                f"{entry.source}: {entry.name} is the other node's parameter: give it to that one"
            )
        return
    _checked(kind, {entry.name: entry.value}, entry.source)
    if not shared or entry.source == "-p" or _OUR_WORDS.search(entry.name):
        raise InputError(
            f"{entry.source}: there is no setting {entry.name}: "
            f"write one of {', '.join(kind.model_fields)}"
        )


def _winner(rivals: list[Entry], kind: type[Settings]) -> Entry:
    winner = max(rivals, key=lambda entry: entry.rank)
    for rival in rivals:
        if rival is winner or _same(kind, winner.name, rival.value, winner.value, rival.source):
            continue
        # An untouched copy of config/gpify.yaml must not lift another section's restriction.
        lifts = winner.name == "allowed_labels" and winner.value in (ANY_LABEL, [ANY_LABEL])
        if rival.rank == winner.rank or (lifts and winner.order < _COMMAND_LINE):
            raise InputError(
                f"{winner.source}: {winner.name} is given twice, as {winner.value!r} here and "
                f"as {rival.value!r} in {rival.source}: keep one"
            )
    return winner


def _is_meant_for(entry: Entry, entries: Sequence[Entry], node: str) -> bool:
    """Whether a setting that misses this node was written for it, and not for some other."""
    name = node.rpartition("/")[2]
    in_files = (each for each in entries if each.order < _COMMAND_LINE)
    if any(each.reaches(node) and not each.node.startswith("/*") for each in in_files):
        # This node has a section of its own, so one like it is for another camera.
        elsewhere = entry.node.count("/") > 1 and entry.node_name in (name, "*", "**")
        renamed = name not in NODE_NAMES.values() and entry.node_name not in NODE_NAMES.values()
        if (elsewhere and node.count("/") > 1) or renamed:
            return False
    beside = (each.name for each in entries if each.node == entry.node and each.name in NAMES)
    return (
        entry.source == "-p"
        or entry.node_name in (name, "*", "**")
        or any(map(_OUR_WORDS.search, (entry.node_name, *beside)))
    )


def _same(kind: type[Settings], name: str, first: Any, second: Any, source: str) -> bool:
    return _checked(kind, {name: first}, source) == _checked(kind, {name: second}, source)


def _checked(kind: type[Chosen], values: dict[str, Any], source: str) -> Chosen:
    try:
        return checked(kind, values)
    except InputError as error:
        raise InputError(f"{source}: {error}") from error


def _file_entries(path: Path, order: int) -> list[Entry]:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of 1 MiB: give a copy of config/gpify.yaml")
    yaml, data = YAML(typ="safe", pure=True), path.read_bytes()
    try:
        # ROS refuses them too, and a few can unfold into billions of values.
        if any(isinstance(event, AliasEvent) for event in YAML(typ="safe").parse(data)):
            raise InputError("ROS does not read aliases such as *name: write the values out")
        # Composing keeps a key that is given twice, which loading would refuse or drop.
        leaves = [leaf for tree in yaml.compose_all(BytesIO(data)) for leaf in _leaves(tree, ())]
        entries = []
        for keys, node in leaves:
            if _PARAMETERS not in keys:
                raise InputError(f"no {_PARAMETERS} stands above {'.'.join(keys)[:60]!r}")
            at = keys.index(_PARAMETERS)
            if name := ".".join(keys[at + 1 :]):
                value = yaml.constructor.construct_document(node)
                entries.append(Entry(str(path), order, _full(*keys[:at]), name, value))
    except (YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{path}: {' '.join(str(error).split())}") from error
    return entries


def _leaves(node: Any, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if node.id == "sequence":
        node.tag = "tag:yaml.org,2002:seq"  # launch_ros writes Python tuples, and ROS ignores tags.
    if node.id != "mapping":
        yield keys, node
        return
    for key, value in node.value:
        yield from _leaves(value, (*keys, str(key.value)))


def _full(*names: str) -> str:
    return "/" + "/".join(name.strip("/") for name in names if name.strip("/"))
