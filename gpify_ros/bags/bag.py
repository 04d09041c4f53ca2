"""A recording, open for reading. Nothing is ever written beside it."""

import logging
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import pairwise
from pathlib import Path

import zstandard
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from gpify_ros.bags.finding import FILE_NAME, METADATA, Recording
from gpify_ros.bags.frame import Frame
from gpify_ros.bags.mcap_file import McapFile
from gpify_ros.bags.ros1_file import Ros1File
from gpify_ros.bags.sqlite_file import SqliteFile
from gpify_ros.bags.storage import Storage, Topic
from gpify_ros.errors import InputError
from gpify_ros.times import SECOND

_log = logging.getLogger(__name__)
_SPLIT_GAP_SECONDS = 10
_READERS: dict[str, type[Storage]] = {"mcap": McapFile, "db3": SqliteFile, "bag": Ros1File}


class Bag:
    def __init__(self, recording: Recording, scratch: Path) -> None:
        self.path, self.name = recording.path, recording.name
        if not recording.files:
            what = "holds no bag" if self.path.exists() else "does not exist"
            raise InputError(
                f"{self.path} {what}: give a bag's folder, or a .mcap, .db3 or .bag file"
            )
        storages = {file: _surveyed(file, scratch) for file in recording.files}
        self._storages = dict(sorted(storages.items(), key=lambda item: item[1].start))
        self.start = min(storage.start for storage in storages.values())
        self.end = max(storage.end for storage in storages.values())
        self.topics: dict[str, Topic] = {}
        for storage in storages.values():
            for name, topic in storage.topics.items():
                self.topics.setdefault(name, Topic(topic.kind, topic.encoding)).count += topic.count
        if not any(topic.count for topic in self.topics.values()):
            whole = all(storage.whole for storage in storages.values())
            what = "has no messages" if whole else "is damaged, or is not a bag"
            raise InputError(f"{self.path} {what}: record it again, or give another")
        self._damage = {
            f: _cut_off(f, s.end - self.start) for f, s in storages.items() if not s.whole
        }
        self._missing = _missing_files(recording)
        for (_, earlier), (file, later) in pairwise(self._storages.items()):
            if later.end and abs(gap := (later.start - earlier.end) / SECOND) > _SPLIT_GAP_SECONDS:
                _log.warning(
                    "%s is taken as the next split of %s, though it is %.0f s from the one before. "
                    "If it is a recording of its own, give the files one by one.",
                    *(file, self.name, gap),
                )

    @property
    def notes(self) -> list[str]:
        """What of the recording is lost. Some damage shows only once its frames have been read."""
        return [*(f"{name} is missing" for name in self._missing), *self._damage.values()]

    def frames(self, topic: str) -> Iterator[Frame]:
        """In the order of their receive times, as far as each file can be read."""
        time = self.start
        for file, storage in self._storages.items():
            try:
                for received, payload in storage.messages(topic) if topic in storage.topics else ():
                    time = max(time, received)
                    yield Frame(time, payload, storage.topics[topic])
            except Exception:  # Damage can raise anything in a library.
                self._damage[file] = _cut_off(file, time - self.start)


@contextmanager
def open_bag(recording: Recording) -> Iterator[Bag]:
    with tempfile.TemporaryDirectory(prefix="gpify-bag-") as scratch:
        yield Bag(recording, Path(scratch))


def _cut_off(file: Path, elapsed: int) -> str:
    where = f"ends at {elapsed / SECOND:.2f} s" if elapsed >= 0 else "gives nothing"
    return f"{file.name} is cut off or damaged, and {where}"


def _surveyed(file: Path, scratch: Path) -> Storage:
    name = FILE_NAME.fullmatch(file.name)
    assert name is not None
    if not os.access(file, os.R_OK):
        raise InputError(f"{file} may not be read: change its permissions")
    path = scratch / file.name
    logs = [log for end in ("-wal", "-journal") if (log := Path(f"{file}{end}")).is_file()]
    if name["zstd"]:
        with (
            zstandard.open(file) as packed,
            path.open("wb") as plain,
            suppress(zstandard.ZstdError),
        ):
            shutil.copyfileobj(packed, plain)
    elif any(log.stat().st_size for log in logs):
        # A recorder that died left its last messages in a log, which SQLite folds in by writing.
        for each in (file, *logs):
            shutil.copyfile(each, scratch / each.name)
        with closing(sqlite3.connect(path)) as database, suppress(sqlite3.DatabaseError):
            database.execute("PRAGMA journal_mode = DELETE")
    else:
        path = file
    storage = _READERS[name["kind"].lower()](path)
    storage.survey()
    return storage


def _missing_files(recording: Recording) -> list[str]:
    """The metadata is needed for nothing else, so a bag may lack it."""
    try:
        metadata = YAML(typ="safe").load(recording.path / METADATA)
        listed = [
            Path(each) for each in metadata["rosbag2_bagfile_information"]["relative_file_paths"]
        ]
    except (OSError, YAMLError, KeyError, TypeError):
        return []
    if len(listed) <= len(recording.files):
        return []
    return [each.name for each in listed if not (recording.path / each.name).exists()]
