"""Writes verdicts and gate messages as a ROS 2 bag."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path
from typing import Any, Final

import numpy as np
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from gpify_ros.decision import Result, Status
from gpify_ros.gate.stamps import stamp_fields
from gpify_ros.gate.state_machine import Reason, State

VERDICT, STATE = "gpify_ros/msg/ClassificationConfidence", "gpify_ros/msg/GateState"
# Under /replay, so that playing the bag cannot unlock a robot.
TOPICS = {
    VERDICT: "/replay/classification",
    STATE: "/replay/gate/state",
    "std_msgs/msg/Bool": "/replay/gate/locked",
}
# Humble cannot read 9.
METADATA_VERSION: Final = 8


def _definition(constants: type[IntEnum], fields: str) -> str:
    lines = [f"uint8 {each.name}={each.value}" for each in constants]
    return "\n".join([*lines, "std_msgs/Header header", *fields.split(", ")])


# msg/ is not installed where there is no ROS. A test holds these to it.
DEFINITIONS = {
    VERDICT: _definition(
        Status,
        "uint8 status, bool accepted, int32 class_id, string label, float32 confidence, "
        "float32 softmax_probability, float32 in_distribution_probability, "
        "float32 log_likelihood, float32[] class_confidences, float32 threshold, "
        "string model_id, sensor_msgs/RegionOfInterest roi",
    ),
    STATE: _definition(
        Reason,
        "bool open, uint8 reason, builtin_interfaces/Time image_stamp, int32 class_id, "
        "string label, float32 confidence, string model_id",
    ),
}


class ResultBag:
    def __init__(self, writer: Writer) -> None:
        self._writer, self._store = writer, get_typestore(Stores.ROS2_HUMBLE)
        for kind, definition in DEFINITIONS.items():
            self._store.register(get_types_from_msg(definition, kind))
        self._connections = {
            kind: writer.add_connection(topic, kind, typestore=self._store)
            for kind, topic in TOPICS.items()
        }

    def verdict(self, time: int, result: Result, stamp: int, frame_id: str) -> None:
        roi = self._new("sensor_msgs/msg/RegionOfInterest", **vars(result.roi), do_rectify=False)
        converted = {
            "roi": roi,
            "class_confidences": np.array(result.class_confidences, np.float32),
        }
        header = self._header(stamp, frame_id)
        self._write(
            VERDICT, time, header=header, accepted=result.accepted, **vars(result) | converted
        )

    def state(self, time: int, state: State, frame_id: str) -> None:
        fields = state.verdict.fields() | {"image_stamp": self._stamp(state.verdict.image_stamp)}
        header = self._header(time, frame_id)
        self._write("std_msgs/msg/Bool", time, data=not state.open)
        self._write(STATE, time, header=header, open=state.open, reason=state.reason, **fields)

    def _write(self, kind: str, time: int, **fields: Any) -> None:
        data = self._store.serialize_cdr(self._new(kind, **fields), kind)
        self._writer.write(self._connections[kind], time, data)

    def _header(self, time: int, frame_id: str) -> Any:
        return self._new("std_msgs/msg/Header", stamp=self._stamp(time), frame_id=frame_id)

    def _stamp(self, time: int) -> Any:
        return self._new("builtin_interfaces/msg/Time", **stamp_fields(time))

    def _new(self, kind: str, **fields: Any) -> Any:
        return self._store.types[kind](**fields)


@contextmanager
def result_bag(folder: Path) -> Iterator[ResultBag]:
    with Writer(folder, version=METADATA_VERSION, storage_plugin=StoragePlugin.MCAP) as writer:
        yield ResultBag(writer)
