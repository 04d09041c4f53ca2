"""Reads MCAP, by its index if it has one."""

import io
from collections.abc import Iterator
from typing import Any

from mcap.reader import NonSeekingReader, SeekingReader
from rosbags.typesys.msg import normalize_msgtype

from gpify_ros.bags.storage import Storage, Topic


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
