"""Picks the fastest runtime that gives the right answers on this machine."""

import logging
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from gpify_ros.confidence.cuda import full_float32
from gpify_ros.errors import InputError, brief
from gpify_ros.model.readout import Readout
from gpify_ros.model.runtimes.cuda import CudaGraphRuntime, graph_name
from gpify_ros.model.runtimes.openvino import openvino_runtimes
from gpify_ros.model.runtimes.plain import PlainRuntime
from gpify_ros.model.runtimes.runtime import Runtime, Wishes
from gpify_ros.model.runtimes.second_look import SecondLook
from gpify_ros.model.weights import Weights

Fault = Callable[[Runtime], str | None]
"""Runs a candidate, which also warms it up, and says what is wrong with it."""

_log = logging.getLogger(__name__)
# Emulated bfloat16 takes about 30 times as long as float32. A busy computer must not look like it.
_EMULATED = 8


# Converting for OpenVINO and checking a runtime both compute on the CPU.
@full_float32(torch.device("cpu"))
def choose_runtime(
    weights: Weights,
    tail: Readout | None,
    device: torch.device,
    wishes: Wishes,
    *,
    fault: Fault,
    close_call: Callable[[np.ndarray], bool] = lambda row: False,
) -> Runtime:
    try:
        if wishes.fast and device.type == "cuda":
            graph = partial(_checked_graph, weights, tail, device, fault)
            half = graph("float32", reduced=True) if wishes.reduced else None
            if half and tail is None:
                return half
            if full := graph("the plain runtime", reduced=False, resizes=not half):
                return SecondLook(half, full, close_call) if half else full
        elif wishes.fast:
            exact, quick = openvino_runtimes(weights, tail, wishes)
            reason, seconds = _timed(fault, exact)
            if _passes(exact, reason, "the plain runtime"):
                trusted = quick and _worth_using(quick, exact, fault, seconds)
                return SecondLook(quick, exact, close_call) if quick and trusted else exact
    except InputError:
        raise
    except Exception as error:  # Whatever stops a fast runtime, the plain one can serve.
        _log.warning("The fast runtime failed, and the plain runtime takes over: %s.", brief(error))
    runtime = PlainRuntime(weights.backbone, tail, device)
    if reason := fault(runtime):
        if device.type == "cuda":
            raise RuntimeError(f"CUDA does not reproduce the model's results, as {reason}")
        raise InputError(
            f"even the plain runtime does not reproduce the model's results here ({reason}): "
            "install the library versions that `gpify info` lists, or train it again"
        )
    return runtime


@full_float32(torch.device("cpu"))
def compiled_runtime(
    runtime: Runtime, weights: Weights, tail: Readout | None, device: torch.device, fault: Fault
) -> Runtime:
    """The same around kernels from `torch.compile`, or `runtime` if they fail, as on a Jetson."""
    graph = partial(_checked_graph, weights, tail, device, fault, runtime.name, compiled=True)
    if isinstance(runtime, SecondLook):
        quick = graph(reduced=True) or runtime.quick
        return SecondLook(quick, runtime.exact, runtime.close_call)
    return graph(reduced=False) or runtime


def _checked_graph(
    weights: Weights,
    tail: Readout | None,
    device: torch.device,
    fault: Fault,
    successor: str,
    *,
    reduced: bool,
    compiled: bool = False,
    resizes: bool = True,
) -> Runtime | None:
    backbone = weights.backbone
    try:
        graph = CudaGraphRuntime(
            backbone, tail, device, reduced, compiled=compiled, resizes=resizes
        )
        return graph if _passes(graph, fault(graph), successor) else None
    except Exception as error:
        name = graph_name(reduced, compiled)
        _log.warning("%s failed, and %s takes over: %s.", name, successor, brief(error))
        return None


def _worth_using(quick: Runtime, exact: Runtime, fault: Fault, exact_seconds: float) -> bool:
    """Float32 is as right, so giving way to it is no cause for a warning."""
    reason, seconds = _timed(fault, quick)
    if reason is None and seconds > _EMULATED * exact_seconds:
        reason = "it is slower, so this processor seems only to emulate it"
    return _passes(quick, reason, exact.name, logging.INFO)


def _timed(fault: Fault, runtime: Runtime) -> tuple[str | None, float]:
    start = time.perf_counter()
    return fault(runtime), time.perf_counter() - start


def _passes(
    runtime: Runtime, reason: str | None, successor: str, level: int = logging.WARNING
) -> bool:
    if reason:
        _log.log(level, "%s is not used, and %s takes over: %s.", runtime.name, successor, reason)
    return reason is None
