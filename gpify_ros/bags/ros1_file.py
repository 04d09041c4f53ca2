"""Reads ROS 1 bags. One that was never closed has no index, so its records are walked."""

import io
from collections.abc import Iterator
from typing import BinaryIO

from rosbags.rosbag1 import Reader
from rosbags.rosbag1.reader import Header, RecordType, decompressors, read_bytes, read_uint32
from rosbags.typesys.msg import normalize_msgtype

from gpify_ros.bags.storage import Storage, Topic


class Ros1File(Storage):
    def _read_index(self) -> None:
        with Reader(self.path) as reader:
            for name, topic in reader.topics.items():
                self.topics[name] = Topic(topic.msgtype or "", "ros1", topic.msgcount)
            self.start, self.end = reader.start_time, max(0, reader.end_time - 1)

    def _walk(self) -> Iterator[tuple[str, Topic, int]]:
        self.whole = False
        return (message[:3] for message in self._unindexed())

    def messages(self, topic: str) -> Iterator[tuple[int, bytes]]:
        if not self.whole:
            yield from ((time, data) for name, _, time, data in self._unindexed() if name == topic)
            return
        with Reader(self.path) as reader:
            for _, time, data in reader.messages(reader.topics[topic].connections):
                yield time, data

    def _unindexed(self) -> Iterator[tuple[str, Topic, int, bytes]]:
        connections = {}
        with self.path.open("rb") as file:
            file.readline(100)
            for header, data in _records(file, self.path.stat().st_size):
                if header.get_uint8("op") == RecordType.CONNECTION:
                    details = Header.read(io.BytesIO(len(data).to_bytes(4, "little") + data))
                    topic = Topic(normalize_msgtype(details.get_string("type")), "ros1")
                    connections[header.get_uint32("conn")] = header.get_string("topic"), topic
                elif header.get_uint8("op") == RecordType.MSGDATA:
                    yield *connections[header.get_uint32("conn")], header.get_time("time"), data


def _records(file: BinaryIO, end: int) -> Iterator[tuple[Header, bytes]]:
    while file.tell() < end:
        header, size = Header.read(file), read_uint32(file)
        if header.get_uint8("op") != RecordType.CHUNK:
            yield header, read_bytes(file, size)
        elif (compression := header.get_string("compression")) != "none":
            chunk = decompressors[compression](read_bytes(file, size))
            yield from _records(io.BytesIO(chunk), len(chunk))
        # A plain chunk's records follow in the file itself, even if it was never finished.
