"""Reads rosbag2's sqlite3 files. rosbags' reader gives up on one that is cut off."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from gpify_ros.bags.storage import Storage, Topic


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
