"""Reads and writes a model folder, whole or not at all.

Weight files are named after their contents and `manifest.json` is replaced last, in one step.
So at every moment the folder holds the old model or the new one.
"""

import fcntl
import hashlib
import json
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from gpify_ros.data.dataset import Dataset
from gpify_ros.destination import check_writable
from gpify_ros.errors import InputError
from gpify_ros.images.photos import are_copies
from gpify_ros.model.manifest import Manifest
from gpify_ros.model.migrations import migrate_manifest, migrate_photos

MANIFEST = "manifest.json"
FORMAT = "gpify_ros model"
FORMAT_VERSION = 1
PARTS = ("backbone", "scorer", "probes", "photos", "bank")
_MAX_MANIFEST_BYTES = 2**24
_PARTIAL = ".gpify-partial-"
_WEIGHT_FILE = re.compile(rf"({'|'.join(PARTS)})-[0-9a-f]{{12}}\.safetensors")


@dataclass(frozen=True)
class StoredModel:
    model_id: str
    manifest: Manifest
    parts: dict[str, bytes]
    """The safetensors bytes of each of `PARTS`."""
    digests: dict[str, str]

    def trained_on(self, photos: Dataset, saved_anew: bool = True) -> np.ndarray:
        """Marks the training photos."""
        stored = migrate_photos(self.parts["photos"])
        digests = {row.tobytes() for row in stored["digests"]}
        seen = np.array([digest in digests for digest in photos.digests], bool)
        if saved_anew:
            # Only within a class: a look-alike from another is the very thing to test.
            labels = np.array(photos.labels)
            for label in np.unique(labels):
                trained = stored["fingerprints"][stored["labels"] == label]
                seen[labels == label] |= are_copies(photos.fingerprints[labels == label], trained)
        return seen


def read_model(folder: Path) -> StoredModel:
    """Check every file against its checksum, and refuse a damaged one by name."""
    with _locked(folder, fcntl.LOCK_SH):
        return _read_model(folder)


def _read_model(folder: Path) -> StoredModel:
    path = folder / MANIFEST
    document = _read_document(folder)
    version = document.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(f"{path} has the newer model format {version}: upgrade gpify_ros")
    model_id = document.pop("model_id", None)
    if model_id != _model_id(document):
        raise _damaged(path, "its contents do not match its model_id")
    try:
        manifest = Manifest.model_validate(
            {
                key: value
                for key, value in migrate_manifest(document).items()
                if key in Manifest.model_fields
            }
        )
        files = {_part(name): (name, digest) for name, digest in document["files"].items()}
        parts = {part: _read_checked(folder / files[part][0], files[part][1]) for part in PARTS}
    except (KeyError, ValidationError) as error:
        raise _damaged(path, "an entry is missing or invalid") from error
    return StoredModel(model_id, manifest, parts, {part: files[part][1] for part in PARTS})


def check_destination(folder: Path, keep_calibrated: bool = False) -> bytes:
    """Refuse, before any long work, a place that holds something else or cannot be written.

    Return its manifest as it stands, by which `write_model` notices another writer.
    """
    if folder.exists() and not _may_replace(folder):
        raise InputError(
            f"{folder} already exists and is not a model: choose another output folder"
        )
    check_writable(folder)
    found = (folder / MANIFEST).read_bytes() if (folder / MANIFEST).is_file() else b""
    if keep_calibrated and _is_calibrated(folder):
        raise InputError(
            f"{folder} holds a calibrated model, whose threshold would be lost: choose another "
            "output folder, or delete that one"
        )
    return found


def write_model(
    folder: Path, manifest: Manifest, parts: dict[str, bytes], replaces: bytes | None = None
) -> str:
    """Write a model, or replace an earlier one, and return its id. Other files are left alone.

    `replaces` is what `check_destination` returned before the work began.
    """
    folder = folder.resolve()
    digests = {part: hashlib.sha256(parts[part]).hexdigest() for part in PARTS}
    names = {part: f"{part}-{digests[part][:12]}.safetensors" for part in PARTS}
    document = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        **manifest.model_dump(mode="json"),
        "files": {names[part]: digests[part] for part in PARTS},
    }
    model_id = _model_id(document)
    text = json.dumps({"model_id": model_id} | document, indent=2, ensure_ascii=False)
    files = {names[part]: parts[part] for part in PARTS} | {MANIFEST: f"{text}\n".encode()}

    folder.parent.mkdir(parents=True, exist_ok=True)
    # The parent's lock covers a folder that does not exist yet.
    with _locked(folder.parent, fcntl.LOCK_EX), _locked(folder, fcntl.LOCK_EX):
        if replaces not in (None, check_destination(folder)):
            raise InputError(
                f"another command wrote {folder} meanwhile, and its model is kept: "
                "run this one again with another output folder"
            )
        _replace_files(folder, files)
    return model_id


def _replace_files(folder: Path, files: dict[str, bytes]) -> None:
    # A folder may be a mount point, and a rename cannot cross one.
    home = folder if folder.exists() else folder.parent
    with tempfile.TemporaryDirectory(prefix=_PARTIAL, dir=home) as scratch:
        staged = Path(scratch, "model")
        staged.mkdir()
        for name, data in files.items():
            with (staged / name).open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
        if not folder.exists():
            _sync(staged)
            staged.rename(folder)
            _sync(folder.parent)
            return
        for name in files:
            (staged / name).replace(folder / name)
            _sync(folder)
    for path in folder.iterdir():
        if path.name not in files and _WEIGHT_FILE.fullmatch(path.name):
            path.unlink()


@contextmanager
def _locked(folder: Path, how: int) -> Iterator[None]:
    """The lock is on the folder itself, so it leaves no file behind and ends with its process."""
    if not (folder.is_dir() and os.access(folder, os.R_OK)):
        yield
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)


def _is_calibrated(folder: Path) -> bool:
    try:
        return read_model(folder).manifest.evidence.guarantee is not None
    except InputError:
        return False


def _may_replace(folder: Path) -> bool:
    """A model, an empty folder, or what damage or a killed write left of a model."""
    if not folder.is_dir():
        return False
    names = {path.name for path in folder.iterdir() if not path.name.startswith(_PARTIAL)}
    others = {name for name in names if not _WEIGHT_FILE.fullmatch(name)}
    if not others or (others == {MANIFEST} and others != names):
        return True
    try:
        _read_document(folder)
    except InputError:
        return False
    return True


def _read_document(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    if not path.is_file():
        what = "is a file" if folder.exists() else "does not exist"
        what = f"has no {MANIFEST}" if folder.is_dir() else what
        raise InputError(f"{folder} {what}: give a model folder that `gpify train` wrote")
    if path.stat().st_size > _MAX_MANIFEST_BYTES:
        raise _damaged(path, "it is over the limit of 16 MiB")
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise _damaged(path, "it is not valid JSON") from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise _damaged(path, "it does not describe a gpify_ros model")
    return document


def _model_id(document: dict[str, Any]) -> str:
    """A digest of the manifest, and so of the weights whose checksums it holds."""
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()[:16]


def _part(name: str) -> str | None:
    match = _WEIGHT_FILE.fullmatch(name)
    return match[1] if match else None


def _read_checked(path: Path, digest: str) -> bytes:
    if not path.is_file():
        raise _damaged(path, "it is missing")
    data = path.read_bytes()
    if hashlib.sha256(data).hexdigest() != digest:
        raise _damaged(path, "its checksum is wrong")
    return data


def _damaged(path: Path, how: str) -> InputError:
    return InputError(f"{path} is damaged ({how}): copy the model again, or train it again")


def _sync(folder: Path) -> None:
    """Make the renames in a folder survive a power loss."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
