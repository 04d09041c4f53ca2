"""The CPU runtime: OpenVINO, in bfloat16 or float16 where the processor has it."""

import hashlib
import logging
import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from functools import cache
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gpify_ros.confidence.scorer import Scorer
from gpify_ros.images.preprocessing import ImageBatch
from gpify_ros.runtimes.runtime import (
    SCORE_NAMES,
    Network,
    Outputs,
    Runtime,
    RuntimeOptions,
    ScoreGraph,
    joined,
)

_log = logging.getLogger(__name__)
_FLOAT32 = {"INFERENCE_PRECISION_HINT": "f32"}

MAX_BYTES = 2 * 10**9
_GRAPH, _WEIGHTS = "graph.xml", "graph.bin"


class OpenVinoRuntime(Runtime):
    """Its graphs take one image each, which is the fastest shape for a single frame.

    The scorer is a graph of its own, because a density needs float32 whatever the backbone has.
    """

    name = "OpenVINO"

    def __init__(
        self, network: Network, scorer: Scorer | None, device: torch.device, options: RuntimeOptions
    ) -> None:
        self._openvino = openvino = _import_openvino()
        self._core = core = openvino.Core()
        pixels = torch.zeros(1, network.size, network.size, 3, dtype=torch.uint8)
        self._backbone = cached_graph(
            openvino, network.identity, lambda: _convert(openvino, network.backbone, pixels)
        )
        self._hint: dict[str, object] = {
            "PERFORMANCE_HINT": "THROUGHPUT" if options.bulk else "LATENCY"
        }
        if options.threads:
            # Pinned threads would all crowd the first cores, whatever else runs there.
            self._hint |= {"INFERENCE_NUM_THREADS": options.threads, "ENABLE_CPU_PINNING": False}
        self._scores = None
        if scorer is not None:
            module, features = ScoreGraph(scorer), torch.ones(*self._backbone.output().shape)
            digest = hashlib.sha256()
            for tensor in scorer.state_dict().values():
                digest.update(tensor.numpy().tobytes())
            graph = cached_graph(
                openvino,
                f"{digest.hexdigest()} {scorer} {network.size}",
                lambda: _convert(openvino, module, features, pixels),
            )
            self._scores = core.compile_model(graph, "CPU", self._hint | _FLOAT32)
        self._compile(_FLOAT32)

    @staticmethod
    def serves(device: torch.device, options: RuntimeOptions) -> bool:
        return options.fast and device.type == "cpu"

    def __call__(self, images: ImageBatch) -> Outputs:
        pixels, requests = images.pixels, self._idle.get()
        try:
            return joined(_infer(*requests, each[None]) for each in pixels)
        finally:
            self._idle.put(requests)

    def reduced_precision(self) -> Runtime | None:
        if self._core.get_property("CPU", "INFERENCE_PRECISION_HINT") == self._openvino.Type.f32:
            return None
        (reduced := copy(self))._compile({})
        return reduced

    def _compile(self, precision: dict[str, str]) -> None:
        backbone = self._core.compile_model(self._backbone, "CPU", self._hint | precision)
        self.name = f"OpenVINO {backbone.get_property('INFERENCE_PRECISION_HINT').get_type_name()}"
        self.workers = backbone.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS")
        self._idle: SimpleQueue[tuple[Any, Any]] = SimpleQueue()
        for _ in range(self.workers):
            scores = self._scores and self._scores.create_infer_request()
            self._idle.put((backbone.create_infer_request(), scores))


def _infer(backbone: Any, scores: Any, pixels: np.ndarray) -> Outputs:
    outputs = {"features": backbone.infer([pixels])[0]}
    if scores:
        values = scores.infer([outputs["features"], pixels]).to_tuple()
        outputs.update(zip(SCORE_NAMES, values, strict=True))
    return outputs


def _import_openvino() -> Any:
    # OpenVINO reports each import and conversion to a server if it can import its telemetry
    # package, and uses a silent stub if it cannot. None in sys.modules makes the import fail.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    return openvino


def _convert(openvino: Any, module: nn.Module, *examples: Tensor) -> Any:
    with warnings.catch_warnings(), torch.no_grad():
        # The tracer warns that shapes become constants, which is intended.
        warnings.simplefilter("ignore")
        shapes = [list(example.shape) for example in examples]
        return openvino.convert_model(module, example_input=examples, input=shapes)


def cached_graph(openvino: Any, identity: str, convert: Callable[[], Any]) -> Any:
    """Converting takes seconds. A cache that is damaged or cannot be written costs only time."""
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
    package = Path(__file__).parents[1]
    paths = [
        *package.glob("confidence/*.py"),
        *package.glob("model/*.py"),
        Path(__file__).with_name("runtime.py"),
    ]
    return b"".join(path.read_bytes() for path in sorted(paths))
