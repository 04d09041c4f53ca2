"""Turns bags into the folders that `train` reads."""

import hashlib
import logging
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import cv2
import numpy as np

from gpify_ros.data.bags import (
    Bag,
    Frame,
    Recording,
    check_apart,
    choose_camera,
    find_recordings,
    for_each_bag,
    safe_name,
)
from gpify_ros.data.dataset import UNKNOWN_FOLDER, photo_name
from gpify_ros.data.labels import Labels, Span, labels_for, read_label_file, share_out, spelt_as
from gpify_ros.decision import means_unknown
from gpify_ros.destination import check_writable, write_new
from gpify_ros.errors import BadImageError, InputError
from gpify_ros.gate.stamps import SECOND
from gpify_ros.images.decode import encode_jpeg
from gpify_ros.images.photos import is_litter
from gpify_ros.parallel import ProgressCallback, threaded_map, tracked

_log = logging.getLogger(__name__)
# On a GRID x GRID picture, a near-duplicate differs from a recent photo by more than LEVELS in
# less than CHANGED of the cells.
GRID, LEVELS, CHANGED = 32, 12, 0.01
REMEMBERED = 100
_THREADS = 4
_PRESENT = "already there"


@dataclass
class Extraction:
    written: dict[str, int] = field(default_factory=lambda: defaultdict(int))
    """New photos in each folder."""
    skipped: Counter[str] = field(default_factory=Counter)
    failed: dict[str, str] = field(default_factory=dict)


def extract_photos(
    bags: Sequence[Path],
    output: Path,
    *,
    topic: str | None = None,
    labels: Path | None = None,
    label: str | None = None,
    max_rate: float = 0.0,
    report: ProgressCallback = lambda stage, share: None,
) -> Extraction:
    if (labels is None) == (label is None):
        raise InputError(
            "give either --labels with a CSV, or --label with one class for all frames"
        )
    recordings, done = find_recordings(bags), Extraction()
    check_apart(output, recordings)
    check_writable(output)
    existing = [path.name for path in output.glob("*") if path.is_dir()]
    rows = read_label_file(labels) if labels else []
    rows = [replace(row, label=_folder(row.label, existing, row.where)) for row in rows]
    shares = share_out(rows, recordings)
    whole = (
        None if label is None else Labels([Span(0, np.inf, _folder(label, existing, "--label"))])
    )

    def extract(recording: Recording, bag: Bag) -> None:
        camera, truth = choose_camera(bag, topic), whole or labels_for(bag, shares[recording])
        frames = tracked(
            bag.frames(camera), bag.topics[camera].count, f"Reading {bag.name}", report
        )
        _save(_wanted(frames, bag.start, truth, max_rate, done), bag, output, done)

    _, done.failed = for_each_bag(recordings, extract)
    if not done.written and _PRESENT not in done.skipped:
        why = ", ".join(f"{name} {count}" for name, count in done.skipped.items())
        raise InputError(f"no frame gave a photo ({why}): check --topic and the labels' times")
    return done


def _folder(label: str, existing: list[str], where: str) -> str:
    """An existing class keeps its spelling, and a new one is in lower case."""
    name = label.strip()
    if means_unknown(name):
        return UNKNOWN_FOLDER
    if not (name and name.isprintable() and len(name.encode()) <= 200) or (
        is_litter(name) or {"/", "\\"} & set(name)
    ):
        raise InputError(
            f"{where} has the label {label[:60]!r}, which cannot name a class's folder: "
            "leave out slashes and a leading dot"
        )
    return spelt_as(name, existing) or name.lower()


def _wanted(
    frames: Iterator[Frame], start: int, truth: Labels, max_rate: float, done: Extraction
) -> Iterator[tuple[Frame, str]]:
    due = -np.inf
    for frame in frames:
        seconds = (frame.received - start) / SECOND
        if (folder := truth.at(seconds)) is None:
            done.skipped["unlabelled"] += 1
        elif seconds < due:
            done.skipped["over max rate"] += 1
        else:
            if max_rate:
                # A frame may come a little early, as long as the rate holds over time.
                due = max(due + 1 / max_rate, seconds + 0.75 / max_rate)
            yield frame, folder


def _save(wanted: Iterator[tuple[Frame, str]], bag: Bag, output: Path, done: Extraction) -> None:
    recording = f"{safe_name(bag.name)}-{_digest(f'{bag.start} {bag.end}'.encode())[:6]}"
    recent: dict[str, deque[np.ndarray]] = defaultdict(lambda: deque(maxlen=REMEMBERED))
    # A name ends in a digest of the frame, so a photo is known again whatever its bag is called.
    present = {(path.parent.name, path.stem.rpartition("-")[2]) for path in output.glob("*/*@*")}

    def new_photos() -> Iterator[tuple[Path, np.ndarray]]:
        causes = set()
        for frame, folder, rgb in threaded_map(_decoded, wanted, _THREADS):
            if isinstance(rgb, str):
                done.skipped["bad images"] += 1
                causes.add(rgb)
            elif not _is_new(rgb, recent[folder]):
                done.skipped["near-duplicates"] += 1
            elif (folder, digest := _digest(rgb.tobytes())) in present:
                done.skipped[_PRESENT] += 1
            else:
                present.add((folder, digest))
                done.written[folder] += 1
                milliseconds = (frame.received - bag.start) // 10**6
                yield output / folder / photo_name(recording, milliseconds, digest), rgb
        for cause in sorted(causes)[:3]:
            _log.warning("%s: frames are left out because %s.", bag.path, cause)

    def write(photo: tuple[Path, np.ndarray]) -> None:
        write_new(photo[0], encode_jpeg(photo[1]))

    for _ in threaded_map(write, new_photos(), _THREADS):
        pass


def _is_new(rgb: np.ndarray, recent: deque[np.ndarray]) -> bool:
    """Whether it differs from all the recent pictures, which it then joins."""
    small = cv2.resize(rgb, (GRID, GRID), interpolation=cv2.INTER_AREA).astype(np.int16)
    if recent and (np.abs(np.array(recent) - small).max(-1) > LEVELS).mean((1, 2)).min() < CHANGED:
        return False
    recent.append(small)
    return True


def _decoded(wanted: tuple[Frame, str]) -> tuple[Frame, str, np.ndarray | str]:
    try:
        return *wanted, wanted[0].picture()
    except BadImageError as error:
        return *wanted, str(error)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]
