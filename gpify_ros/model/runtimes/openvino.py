"""The CPU runtime: OpenVINO, in bfloat16 or float16 where the processor has it."""

import hashlib
import logging
import sys
import warnings
from queue import SimpleQueue
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gpify_ros.model.framing import squared
from gpify_ros.model.readout import Readout
from gpify_ros.model.runtimes.graph_cache import cached_graph
from gpify_ros.model.runtimes.runtime import Wishes
from gpify_ros.model.weights import Weights, serialised

_log = logging.getLogger(__name__)
_FLOAT32 = {"INFERENCE_PRECISION_HINT": "f32"}


def openvino_runtimes(
    weights: Weights, tail: Readout | None, wishes: Wishes
) -> tuple["OpenVinoRuntime", "OpenVinoRuntime | None"]:
    """One in float32, and one in reduced precision if that is wanted and the CPU has it.

    The tail is a graph of its own, because a density needs float32 whatever the backbone has.
    """
    openvino = _import_openvino()
    core, size = openvino.Core(), weights.preprocessing.size
    pixels = torch.zeros(1, size, size, 3, dtype=torch.uint8)
    network = cached_graph(
        openvino, weights.identity, lambda: _convert(openvino, weights.backbone, pixels)
    )
    hint: dict[str, object] = {"PERFORMANCE_HINT": "THROUGHPUT" if wishes.bulk else "LATENCY"}
    if wishes.threads:
        # Pinned threads would all crowd the first cores, whatever else runs there.
        hint |= {"INFERENCE_NUM_THREADS": wishes.threads, "ENABLE_CPU_PINNING": False}
    scores = None
    if tail is not None:
        features = torch.ones(*network.output().shape)
        identity = f"{hashlib.sha256(serialised(tail.state_dict())).hexdigest()} {tail} {size}"
        graph = cached_graph(openvino, identity, lambda: _convert(openvino, tail, features, pixels))
        scores = core.compile_model(graph, "CPU", hint | _FLOAT32)
    exact = OpenVinoRuntime(size, core.compile_model(network, "CPU", hint | _FLOAT32), scores)
    float32_only = core.get_property("CPU", "INFERENCE_PRECISION_HINT") == openvino.Type.f32
    if float32_only or not wishes.reduced:
        return exact, None
    try:
        return exact, OpenVinoRuntime(size, core.compile_model(network, "CPU", hint), scores)
    except RuntimeError as error:
        cause = str(error).strip().rpartition("\n")[2]
        _log.warning("OpenVINO cannot use reduced precision here, and keeps to float32: %s", cause)
        return exact, None


class OpenVinoRuntime:
    def __init__(self, size: int, network: Any, scores: Any) -> None:
        self.name = f"OpenVINO {network.get_property('INFERENCE_PRECISION_HINT').get_type_name()}"
        self.workers: int = network.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS")
        self._size = size
        self._idle: SimpleQueue[tuple[Any, Any]] = SimpleQueue()
        for _ in range(self.workers):
            self._idle.put(
                (network.create_infer_request(), scores and scores.create_infer_request())
            )

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        pixels = squared(rgb, self._size)[None]
        network, scores = requests = self._idle.get()
        try:
            features = network.infer([pixels])[0]
            return np.asarray((scores.infer([features, pixels])[0] if scores else features)[0])
        finally:
            self._idle.put(requests)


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
