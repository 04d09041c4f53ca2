"""Finds recordings and reads their camera frames. Nothing is ever written beside a bag."""

import logging
import os
import re
import shutil
import sqlite3
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import zstandard
from ruamel.yaml import YAML

from gpify_ros.data.bag_storage import McapFile, Ros1File, SqliteFile, Storage, Topic
from gpify_ros.errors import BadImageError, DepthImageError, InputError, brief
from gpify_ros.gate.stamps import SECOND, nanoseconds
from gpify_ros.images.decode import IMAGE_KINDS, UNPARSABLE, decode_message, parse_message
from gpify_ros.images.photos import is_litter

METADATA = "metadata.yaml"
RESULTS_SUFFIX = ".replay"
FILE_NAME = re.compile(
    r"(?P<stem>.+?)(?P<split>_\d+)?\.(?P<kind>mcap|db3|bag)(?P<zstd>\.zstd?)?(\.active)?", re.I
)

MAX_MESSAGE_BYTES = 2**30

_log = logging.getLogger(__name__)
_SPLIT_GAP_SECONDS = 10
_YEAR = 365 * 24 * 3600 * SECOND
_READERS: dict[str, type[Storage]] = {"mcap": McapFile, "db3": SqliteFile, "bag": Ros1File}

_LISTED = 30

Outcome = TypeVar("Outcome")


@dataclass(frozen=True)
class Recording:
    path: Path
    """Its folder, or its first file."""
    name: str
    files: tuple[Path, ...]


def find_recordings(paths: Sequence[Path]) -> list[Recording]:
    """Each recording once. A path that holds none gives one with no files."""
    found: dict[object, Recording] = {}
    for given in paths:
        path = given.parent if given.name == METADATA else given
        for each in list(_under(path, set())) or [Recording(given, given.name, ())]:
            found.setdefault(tuple(file.resolve() for file in each.files) or given, each)
    return list(found.values())


def _under(path: Path, visited: set[Path]) -> Iterator[Recording]:
    if path.is_file() and (name := FILE_NAME.fullmatch(path.name)):
        yield Recording(path, name["stem"] + (name["split"] or ""), (path,))
    if not path.is_dir() or path.resolve() in visited:
        return
    visited.add(path.resolve())
    if not os.access(path, os.R_OK | os.X_OK):
        yield Recording(path, path.name, ())
        return
    entries = sorted(entry for entry in path.iterdir() if not is_litter(entry.name))
    splits = defaultdict(list)
    for entry in filter(Path.is_file, entries):
        name = FILE_NAME.fullmatch(entry.name)
        # Playing a compressed bag leaves its files beside it, unpacked.
        if name and not (name["zstd"] and entry.with_suffix("").is_file()):
            splits[name["stem"] if name["split"] else entry.name].append(entry)
    if (path / METADATA).is_file() and splits:
        files = tuple(file for group in splits.values() for file in group)
        yield Recording(path, path.resolve().name, files)
        splits.clear()
    for stem, group in splits.items():
        # Without metadata, only a first split of 0 marks run_0, run_1 as one recording.
        if any(file.name.startswith(f"{stem}_0.") for file in group):
            alone = len(splits) == 1 and stem == path.resolve().name
            yield Recording(path if alone else group[0], stem, tuple(group))
        else:
            for file in group:
                yield from _under(file, visited)
    for folder in filter(Path.is_dir, entries):
        if not folder.name.endswith(RESULTS_SUFFIX):
            yield from _under(folder, visited)


def safe_name(name: str) -> str:
    """For one part of a path."""
    return re.sub(r"[^\w.-]+", "_", name, flags=re.ASCII).strip("._")[:80] or "bag"


@dataclass
class Frame:
    """It is parsed only when asked, so a frame that is dropped costs little."""

    received: int
    payload: bytes
    topic: Topic

    @cached_property
    def message(self) -> Any:
        """None if it cannot be parsed."""
        ros1 = self.topic.encoding == "ros1"
        try:
            return parse_message(self.payload if ros1 else self._unpacked(), self.topic.kind, ros1)
        except (BadImageError, zstandard.ZstdError):
            return None

    def _unpacked(self) -> bytes:
        """A bag may compress each message. CDR starts with a zero byte, and zstd does not."""
        if not self.payload.startswith(zstandard.FRAME_HEADER):
            return self.payload
        if zstandard.frame_content_size(self.payload) > MAX_MESSAGE_BYTES:
            raise BadImageError("the message is over the limit of 1 GiB")
        return zstandard.decompress(self.payload, MAX_MESSAGE_BYTES)

    @property
    def stamp(self) -> int:
        return nanoseconds(self.message.header.stamp) if self.message else 0

    @property
    def frame_id(self) -> str:
        return str(self.message.header.frame_id) if self.message else ""

    def picture(self) -> np.ndarray:
        if self.message is None:
            raise BadImageError(UNPARSABLE)
        return decode_message(self.message, topic=self.topic.name)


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
            ways_out = {storage.way_out for storage in storages.values()}
            way_out = Storage.way_out if whole else min(ways_out)
            raise InputError(f"{self.path} {what}: {way_out}")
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
    repair = f": {Ros1File.way_out}" if ".bag" in file.suffixes else ""
    return f"{file.name} is cut off or damaged, and {where}{repair}"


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


def choose_camera(bag: Bag, wanted: str | None) -> str:
    """The wanted topic, or else the only one that is a camera. Depth is not."""
    images = [
        name for name, topic in bag.topics.items() if topic.kind in IMAGE_KINDS and topic.count
    ]
    if not images:
        topics = [f"{name} ({topic.kind})" for name, topic in bag.topics.items() if topic.count]
        raise InputError(f"{bag.path} has no camera frames. Its topics: {_listed(topics)}")
    if wanted is None:
        # The node's own overlay is an image topic too.
        candidates = [name for name in images if not name.endswith("classification/image")]
    else:
        spellings = [wanted.strip("/") + end for end in ("", "/compressed")]
        candidates = [name for s in spellings for name in images if name.strip("/") == s][:1]
    if not candidates:
        raise InputError(
            f"{bag.path} has no frames on {wanted or 'a camera topic'}: "
            f"give --topic one of {_listed(images)}"
        )
    refusals = {name: _refusal(bag, name) for name in candidates}
    cameras = [name for name, refusal in refusals.items() if not refusal]
    if not cameras:
        raise InputError(f"{bag.path}: {candidates[0]}: {refusals[candidates[0]]}")
    if len(cameras) > 1:
        raise InputError(f"{bag.path} has several cameras: give --topic one of {_listed(cameras)}")
    return cameras[0]


def _refusal(bag: Bag, topic: str) -> str:
    if (encoding := bag.topics[topic].encoding) not in ("cdr", "ros1"):
        return f"its messages are {encoding!r}: record them as cdr"
    first = next(bag.frames(topic), None)
    if first is None:
        return "no frame can be read: record it again"
    with suppress(BadImageError):
        try:
            first.picture()
        except DepthImageError as error:
            return str(error)
    return ""


def _listed(names: list[str]) -> str:
    more = f", and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(sorted(names)[:_LISTED]) + more


def for_each_bag(
    recordings: Sequence[Recording], work: Callable[[Recording, Bag], Outcome]
) -> tuple[list[Outcome], dict[str, str]]:
    """The outcomes, and why each other bag failed. It raises only if there is no outcome."""
    outcomes, failures = [], {}
    for recording in recordings:
        try:
            with open_bag(recording) as bag:
                outcomes.append(work(recording, bag))
                for note in bag.notes:
                    _log.warning("%s: %s.", bag.path, note)
        except InputError as error:
            failures[str(recording.path)] = str(error)
        except OSError:  # The output cannot be written, and that holds for every bag.
            raise
        except Exception as error:  # A bag's names, times and payloads can be anything.
            failures[str(recording.path)] = f"{recording.path} failed with {brief(error)}"
    if not outcomes:
        raise InputError(". ".join(dict.fromkeys(failures.values())))
    for failure in failures.values():
        _log.warning("gpify: %s", failure)
    return outcomes, failures


def check_apart(output: Path, recordings: Sequence[Recording]) -> None:
    for recording in recordings:
        if output.resolve().is_relative_to(recording.path.resolve()):
            raise InputError(
                f"{output} is inside the bag {recording.path}: choose a folder outside it"
            )
