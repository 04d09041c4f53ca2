"""Reads the nodes' settings from a ROS parameter file, without ROS."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.events import AliasEvent

from gpify_ros.errors import InputError
from gpify_ros.settings import ClassifierSettings, GateSettings, checked

_log = logging.getLogger(__name__)
_NODES = ("gpify", "gpify_gate")
MAX_BYTES = 2**20
_PARAMETERS = "ros__parameters"
_MAX_DEPTH = 6


def read_settings(path: Path | None) -> tuple[ClassifierSettings, GateSettings]:
    """With no file, the defaults, which are those of `config/gpify.yaml`."""
    if path is None:
        return ClassifierSettings(), GateSettings()
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of 1 MiB: give a copy of config/gpify.yaml")
    try:
        # ROS refuses them too, and a few can unfold into billions of values.
        if any(isinstance(event, AliasEvent) for event in YAML(typ="safe").parse(path)):
            raise InputError("ROS does not read aliases such as *name: write the values out")
        sections = list(_sections(YAML(typ="safe").load(path), ()))
        classifier, gate = (_values(sections, node) for node in _NODES)
        if others := [
            name for name, _ in sections if name.split("/")[-1] not in (*_NODES, "*", "**")
        ]:
            _log.warning(
                "%s: these are not gpify or gpify_gate, and are left out: %s.", path, others
            )
        if not classifier and not gate:
            raise InputError(f"no {_PARAMETERS} are for gpify or gpify_gate: see config/gpify.yaml")
        return checked(ClassifierSettings, classifier), checked(GateSettings, gate)
    except (YAMLError, InputError, RecursionError) as error:
        raise InputError(f"{path}: {' '.join(str(error).split())}") from error


def _sections(tree: Any, names: tuple[str, ...]) -> Iterator[tuple[str, dict[Any, Any]]]:
    """Each node's full name, which may hold wildcards, and its parameters."""
    for key, value in tree.items() if isinstance(tree, dict) and len(names) < _MAX_DEPTH else ():
        if key != _PARAMETERS:
            yield from _sections(value, (*names, str(key).strip("/")))
        elif isinstance(value, dict):
            yield "/".join(names), value


def _values(sections: list[tuple[str, dict[Any, Any]]], node: str) -> dict[str, Any]:
    """As in ROS, a later section overrides an earlier one."""
    own = [(name, values) for name, values in sections if name.split("/")[-1] in (node, "*", "**")]
    places = {name.rpartition("/")[0] for name, _ in own if name != "**"} - {"**", "*"}
    if len(places) > 1:
        raise InputError(
            f"it sets {node} in several namespaces: keep only that of the bag's camera"
        )
    return {str(key): value for _, values in own for key, value in values.items()}
