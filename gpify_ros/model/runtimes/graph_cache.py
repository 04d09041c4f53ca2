"""Keeps converted networks between runs, because converting takes seconds."""

import hashlib
import logging
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

_log = logging.getLogger(__name__)
MAX_BYTES = 2 * 10**9
_GRAPH, _WEIGHTS = "graph.xml", "graph.bin"


def cached_graph(openvino: Any, identity: str, convert: Callable[[], Any]) -> Any:
    """A cache that is damaged or cannot be written costs only time."""
    key = hashlib.sha256(f"{identity} {openvino.__version__}".encode() + _source()).hexdigest()
    home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "gpify_ros", "graphs")
    entry = Path(os.path.expanduser(home), key[:32])  # noqa: PTH111 - A service may have no home.
    if (graph := _read(openvino, entry)) is not None:
        return graph
    converted = convert()
    try:
        _store(openvino, converted, entry)
    except (OSError, RuntimeError) as error:
        _log.info("The next start will be as slow, because the cache cannot be kept: %s", error)
    # A graph that is read back rounds a little differently, and a first run must equal the next.
    if (graph := _read(openvino, entry)) is None:
        with suppress(OSError, RuntimeError), tempfile.TemporaryDirectory() as scratch:
            _store(openvino, converted, entry := Path(scratch, "entry"))
            graph = _read(openvino, entry)
    return converted if graph is None else graph


def _read(openvino: Any, entry: Path) -> Any:
    """None if it is missing or damaged."""
    with suppress(OSError, RuntimeError):
        graph, weights = (entry / _GRAPH).read_bytes(), (entry / _WEIGHTS).read_bytes()
        if (entry / _checksum(graph, weights)).exists():
            with suppress(OSError):
                os.utime(entry)
            return openvino.Core().read_model(graph, weights)
    return None


def _store(openvino: Any, graph: Any, entry: Path) -> None:
    entry.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=entry.parent) as scratch:
        (staged := Path(scratch, "entry")).mkdir()
        openvino.save_model(graph, staged / _GRAPH, compress_to_fp16=False)
        (staged / _checksum(*((staged / name).read_bytes() for name in (_GRAPH, _WEIGHTS)))).touch()
        shutil.rmtree(entry, ignore_errors=True)
        staged.rename(entry)
    total = 0
    for each in sorted(entry.parent.iterdir(), key=os.path.getmtime, reverse=True):
        total += sum(path.stat().st_size for path in each.rglob("*"))
        if total > MAX_BYTES and each != entry:
            shutil.rmtree(each)


def _checksum(graph: bytes, weights: bytes) -> str:
    digest = hashlib.sha256(graph)
    digest.update(weights)
    return digest.hexdigest()


@cache
def _source() -> bytes:
    """The code that a graph is traced from."""
    package = Path(__file__).parents[2]
    paths = [*package.glob("confidence/*.py"), *package.glob("model/*.py")]
    return b"".join(path.read_bytes() for path in sorted(paths))
