"""Reads the three kinds of bag file: MCAP, sqlite3 and ROS 1."""

import io
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mcap.reader import NonSeekingReader, SeekingReader
from rosbags.rosbag1 import Reader
from rosbags.typesys.msg import normalize_msgtype


@dataclass
class Topic:
    kind: str
    """As ROS 2 spells it, such as `sensor_msgs/msg/Image`."""
    encoding: str = "cdr"
    count: int = 0
    name: str = ""


class Storage(ABC):
    """One file of a bag. Times are when the recorder received a message, in nanoseconds."""

    way_out = "record it again, or give another"
    """For a file that gives nothing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.topics: dict[str, Topic] = {}
        self.start, self.end = 2**63, 0
        self.whole = True
        self.untimed = 0
        """Messages at time 0, which `start` leaves out unless there are no others."""

    def survey(self) -> None:
        """Fill in the topics and the times, from the index or else from all that can be read."""
        try:
            self._read_index()
        except Exception:  # Damage can raise anything in a library.
            self.topics, self.start, self.end = {}, 2**63, 0
            self._count()
        if self.start <= 0:
            self._pass_time_zero()

    def _pass_time_zero(self) -> None:
        whole, first = self.whole, self.end
        with suppress(Exception):  # Damage is reported where the topics or the frames are read.
            for *_, time in self._walk():
                if time > 0:
                    first = min(first, time)
                else:
                    self.untimed += 1
        self.whole, self.start = whole, first

    def _count(self) -> None:
        try:
            for name, topic, time in self._walk():
                self.topics.setdefault(name, topic).count += 1
                self.start, self.end = min(self.start, time), max(self.end, time)
        except Exception:
            self.whole = False

    @abstractmethod
    def _read_index(self) -> None: ...

    @abstractmethod
    def _walk(self) -> Iterator[tuple[str, Topic, int]]:
        """Each message's topic and time, in the file's order. It raises at damage."""

    @abstractmethod
    def messages(self, topic: str) -> Iterator[tuple[int, bytes]]:
        """Times and payloads. It raises at damage."""


class McapFile(Storage):
    _indexed = False

    def _read_index(self) -> None:
        with self.path.open("rb") as file:
            summary = SeekingReader(file).get_summary()
        if not (summary and summary.statistics and summary.chunk_indexes and summary.channels):
            raise LookupError("it has no index")
        counts = summary.statistics.channel_message_counts
        for number, channel in summary.channels.items():
            topic = _topic(summary.schemas.get(channel.schema_id), channel)
            self.topics.setdefault(channel.topic, topic).count += counts.get(number, 0)
        self.start = summary.statistics.message_start_time
        self.end, self._indexed = summary.statistics.message_end_time, True

    def _walk(self) -> Iterator[tuple[str, Topic, int]]:
        for schema, channel, message in self._records(None):
            yield channel.topic, _topic(schema, channel), message.log_time

    def messages(self, topic: str) -> Iterator[tuple[int, bytes]]:
        return ((message.log_time, message.data) for *_, message in self._records([topic]))

    def _records(self, topics: list[str] | None) -> Iterator[Any]:
        with _WholeReads(io.FileIO(self.path)) as file:
            reader = (SeekingReader if self._indexed else NonSeekingReader)(
                file, validate_crcs=True
            )
            # With no index, sorting by time would read the whole file into memory.
            yield from reader.iter_messages(topics, log_time_order=self._indexed)


def _topic(schema: Any, channel: Any) -> Topic:
    return Topic(normalize_msgtype(schema.name) if schema else "", channel.message_encoding)


class _WholeReads(io.BufferedReader):
    """mcap would take the first half of a message for all of it."""

    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        if len(data) < (size or 0):
            raise EOFError
        return data


class SqliteFile(Storage):
    def _read_index(self) -> None:
        self._count()

    def _walk(self) -> Iterator[tuple[str, Topic, int]]:
        topics = self._rows("SELECT id, name, type, serialization_format FROM topics")
        names = {}
        for number, name, kind, encoding in topics:
            names[number] = name, self.topics.setdefault(name, Topic(kind, encoding))
        for number, time in self._rows("SELECT topic_id, timestamp FROM messages ORDER BY id"):
            yield *names[number], time
        ((pages, size),) = self._rows("SELECT * FROM pragma_page_count, pragma_page_size")
        if self.path.stat().st_size != pages * size:
            raise EOFError

    def messages(self, topic: str) -> Iterator[tuple[int, bytes]]:
        # The index of times is spread over the whole file, so a cut damages it early.
        return self._rows(
            "SELECT timestamp, data FROM messages "
            "WHERE +topic_id IN (SELECT id FROM topics WHERE name = ?) "
            f"ORDER BY {'timestamp' if self.whole else 'id'}",
            topic,
        )

    def _rows(self, query: str, *values: object) -> Iterator[Any]:
        address = f"{self.path.absolute().as_uri()}?immutable=1"
        with closing(sqlite3.connect(address, uri=True)) as database:
            # This writes nothing. It has SQLite open a file that is shorter than its header says.
            database.execute("PRAGMA writable_schema = ON")
            yield from database.execute(query, values)


class Ros1File(Storage):
    """One that was never closed has no index, and ROS 1's own tool writes that."""

    way_out = "if its recorder did not close it, repair a copy with `rosbag reindex`"

    def _read_index(self) -> None:
        with Reader(self.path) as reader:
            for name, topic in reader.topics.items():
                self.topics[name] = Topic(topic.msgtype or "", "ros1", topic.msgcount)
            self.start, self.end = reader.start_time, max(0, reader.end_time - 1)

    def _walk(self) -> Iterator[tuple[str, Topic, int]]:
        with Reader(self.path) as reader:
            for connection, time, _ in reader.messages():
                yield connection.topic, Topic(connection.msgtype, "ros1"), time

    def messages(self, topic: str) -> Iterator[tuple[int, bytes]]:
        with Reader(self.path) as reader:
            for _, time, data in reader.messages(reader.topics[topic].connections):
                yield time, data
