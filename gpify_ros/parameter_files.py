"""Reads what a user wrote for a node, so that each setting takes effect or stops the program.

ROS silently drops a setting under a name that matches no node, and all but one of several values.
A dropped `allowed_labels` would open the gate on any label. This module needs no ROS.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import BytesIO
from itertools import pairwise
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.events import AliasEvent

from gpify_ros.errors import InputError
from gpify_ros.settings import (
    ANY_LABEL,
    NAMES,
    Chosen,
    ClassifierSettings,
    GateSettings,
    Settings,
    checked,
)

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


def read_settings(path: Path | None) -> tuple[ClassifierSettings, GateSettings]:
    """For a replay, whose nodes are in whichever namespace the file names."""
    if path is None:
        return ClassifierSettings(), GateSettings()
    entries = _file_entries(path, 0)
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
        return values, _checked(kind, values, str(path))

    (first, classifier), (second, gate) = settings(ClassifierSettings), settings(GateSettings)
    if not first and not second:
        raise InputError(
            f"{path}: no {_PARAMETERS} are for gpify or gpify_gate: see config/gpify.yaml"
        )
    return classifier, gate


def argument_entries(arguments: Sequence[str]) -> list[Entry]:
    """From each `--params-file` and `-p` that follows `--ros-args`."""
    entries, for_ros = [], False
    for order, (flag, text) in enumerate(pairwise(arguments)):
        for_ros = flag == "--ros-args" or (for_ros and flag != "--")
        if for_ros and flag == "--params-file":
            # launch_ros hands launch arguments over in a file with such a name.
            launched = Path(text).name.startswith("launch_params_")
            entries += _file_entries(Path(text), _COMMAND_LINE if launched else order)
        elif for_ros and flag in ("-p", "--param"):
            target, _, value = text.partition(":=")
            node, _, name = target.rpartition(":")
            try:
                parsed = YAML(typ="safe").load(value)
            except YAMLError:
                parsed = value
            entries.append(Entry("-p", _COMMAND_LINE + 1, _full(node or "**"), name, parsed))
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
        harmless = shared or any(
            _same(other, entry.name, entry.value, each, entry.source) for each in (default, *values)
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
                f"{winner.source}: {winner.name} is given twice, as {rival.value!r} and "
                f"{winner.value!r}: keep one"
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
    beside = (each.name for each in entries if each.node == entry.node)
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
    if node.id != "mapping":
        yield keys, node
        return
    for key, value in node.value:
        yield from _leaves(value, (*keys, str(key.value)))


def _full(*names: str) -> str:
    return "/" + "/".join(name.strip("/") for name in names if name.strip("/"))
