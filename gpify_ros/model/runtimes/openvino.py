"""The CPU runtime: OpenVINO, in bfloat16 or float16 where the processor has it."""

import logging
import sys
import warnings
from queue import SimpleQueue
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gpify_ros.model.backbone import Backbone

_log = logging.getLogger(__name__)
_FLOAT32 = {"INFERENCE_PRECISION_HINT": "f32"}


def openvino_runtimes(
    backbone: Backbone, tail: nn.Module, bulk: bool, reduced: bool
) -> tuple["OpenVinoRuntime", "OpenVinoRuntime | None"]:
    """One in float32, and one in reduced precision if that is wanted and the CPU has it.

    The tail is a graph of its own, because a density needs float32 whatever the backbone has.
    """
    openvino = _import_openvino()
    core = openvino.Core()
    size = backbone.preprocessing.size
    network = _convert(openvino, backbone, torch.zeros(1, size, size, 3, dtype=torch.uint8))
    hint = {"PERFORMANCE_HINT": "THROUGHPUT" if bulk else "LATENCY"}
    scores = _convert(openvino, tail, torch.ones(*network.output().shape))
    scores = core.compile_model(scores, "CPU", hint | _FLOAT32)
    exact = OpenVinoRuntime(backbone, core.compile_model(network, "CPU", hint | _FLOAT32), scores)
    if not reduced or core.get_property("CPU", "INFERENCE_PRECISION_HINT") == openvino.Type.f32:
        return exact, None
    try:
        return exact, OpenVinoRuntime(backbone, core.compile_model(network, "CPU", hint), scores)
    except RuntimeError as error:
        cause = str(error).strip().rpartition("\n")[2]
        _log.warning("OpenVINO cannot use reduced precision here, and keeps to float32: %s", cause)
        return exact, None


class OpenVinoRuntime:
    def __init__(self, backbone: Backbone, network: Any, scores: Any) -> None:
        self.name = f"OpenVINO {network.get_property('INFERENCE_PRECISION_HINT').get_type_name()}"
        self.workers: int = network.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS")
        self._resize = backbone.resize
        self._idle: SimpleQueue[tuple[Any, Any]] = SimpleQueue()
        for _ in range(self.workers):
            self._idle.put((network.create_infer_request(), scores.create_infer_request()))

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        pixels = self._resize(torch.from_numpy(rgb)).contiguous().numpy()
        network, scores = requests = self._idle.get()
        try:
            return np.asarray(scores.infer([network.infer([pixels])[0]])[0][0])
        finally:
            self._idle.put(requests)


def _import_openvino() -> Any:
    # OpenVINO reports each import and conversion to a server if it can import its telemetry
    # package, and uses a silent stub if it cannot. None in sys.modules makes the import fail.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    return openvino


def _convert(openvino: Any, module: nn.Module, example: Tensor) -> Any:
    with warnings.catch_warnings(), torch.no_grad():
        # The tracer warns that shapes become constants, which is intended.
        warnings.simplefilter("ignore")
        return openvino.convert_model(module, example_input=example, input=[list(example.shape)])
