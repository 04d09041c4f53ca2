"""A recording, open for reading. Nothing is ever written beside it."""

import logging
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import zstandard
from ruamel.yaml import YAML

from gpify_ros.bags.finding import FILE_NAME, METADATA, Recording
from gpify_ros.bags.frame import Frame
from gpify_ros.bags.mcap_file import McapFile
from gpify_ros.bags.ros1_file import Ros1File
from gpify_ros.bags.sqlite_file import SqliteFile
from gpify_ros.bags.storage import Storage, Topic
from gpify_ros.errors import InputError, brief
from gpify_ros.times import SECOND

_log = logging.getLogger(__name__)
_SPLIT_GAP_SECONDS = 10
_YEAR = 365 * 24 * 3600 * SECOND
_READERS: dict[str, type[Storage]] = {"mcap": McapFile, "db3": SqliteFile, "bag": Ros1File}


class Bag:
    def __init__(self, recording: Recording, scratch: Path) -> None:
        self.path, self.name = recording.path, recording.name
        if not recording.files:
            if self.path.is_dir() and not os.access(self.path, os.R_OK | os.X_OK):
                raise InputError(f"{self.path} may not be read: change its permissions")
            what = "holds no bag" if self.path.exists() else "does not exist"
            raise InputError(
                f"{self.path} {what}: give a bag's folder, or a .mcap, .db3 or .bag file"
            )
        storages = {file: _surveyed(file, scratch) for file in recording.files}
        self._storages = dict(sorted(storages.items(), key=lambda item: item[1].start))
        self.end = max(storage.end for storage in storages.values())
        self.topics: dict[str, Topic] = {}
        for storage in storages.values():
            for name, topic in storage.topics.items():
                topic.name = name
                self.topics.setdefault(name, replace(topic, count=0)).count += topic.count
        if not any(topic.count for topic in self.topics.values()):
            whole = all(storage.whole for storage in storages.values())
            what = "has no messages" if whole else "is damaged, or is not a bag"
            raise InputError(f"{self.path} {what}: record it again, or give another")
        self.start = self._first_time()
        self._damage = {
            f: _cut_off(f, s.end - self.start) for f, s in storages.items() if not s.whole
        }
        self._missing = _missing_files(recording)
        for (_, earlier), (file, later) in pairwise(self._storages.items()):
            gap = (later.start - earlier.end) / SECOND
            if earlier.end and later.end and abs(gap) > _SPLIT_GAP_SECONDS:
                _log.warning(
                    "%s is taken as the next split of %s, though it is %.0f s from the one before. "
                    "If it is a recording of its own, give the files one by one.",
                    *(file, self.name, gap),
                )

    def _first_time(self) -> int:
        """On simulated time, a recorder gives time 0 to all that comes before the first /clock."""
        storages = self._storages.values()
        first = min((storage.start for storage in storages if storage.end), default=0)
        untimed = sum(storage.untimed for storage in storages)
        timed = sum(topic.count for topic in self.topics.values()) - untimed
        if untimed > 1 and not first:
            _log.warning(
                "%s: every message is at time 0, as sim time is with no /clock.", self.path
            )
        if self.end - first > _YEAR:
            _log.warning("%s: its clock jumps by years, so give labels in Unix seconds.", self.path)
        if not untimed:
            return first
        # A simulation may also truly start at 0. Then the next message follows as the others do.
        if first <= max(SECOND, 2 * (self.end - first) / max(1, timed - 1)):
            return 0
        _log.warning(
            "%s: messages at time 0 (%d), as sim time gives before the first /clock, "
            "are moved to the time of the next one.",
            *(self.path, untimed),
        )
        return first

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
        try:
            bag = Bag(recording, Path(scratch))
        except OSError as error:
            raise InputError(f"{recording.path} cannot be opened: {brief(error)}") from error
        yield bag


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
    if not (path := recording.path / METADATA).is_file():
        return []
    try:
        # The C parser would overflow the stack on deep nesting.
        metadata = YAML(typ="safe", pure=True).load(path)
        listed = [
            Path(each) for each in metadata["rosbag2_bagfile_information"]["relative_file_paths"]
        ]
    except RecursionError:
        raise InputError(
            f"{path} is nested too deeply: delete it, as a bag opens without"
        ) from None
    except Exception:  # YAML's tags and dates raise many types.
        _log.warning("%s cannot be read, so a missing split would go unnoticed.", path)
        return []
    if len(listed) <= len(recording.files):
        return []
    present = {entry.name for entry in recording.path.iterdir()}
    return [each.name for each in listed if each.name not in present]
