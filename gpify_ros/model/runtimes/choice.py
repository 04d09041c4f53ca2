"""Picks the fastest runtime that gives the right answers on this machine."""

import logging
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from gpify_ros.errors import InputError
from gpify_ros.model.backbone import Backbone
from gpify_ros.model.runtimes.cuda import CudaGraphRuntime
from gpify_ros.model.runtimes.openvino import openvino_runtimes
from gpify_ros.model.runtimes.plain import PlainRuntime
from gpify_ros.model.runtimes.runtime import Runtime
from gpify_ros.model.runtimes.second_look import SecondLook

_log = logging.getLogger(__name__)
# Emulated bfloat16 takes about 30 times as long as float32. A busy computer must not look like it.
_EMULATED = 8


def choose_runtime(
    backbone: Backbone,
    tail: nn.Module,
    device: torch.device,
    *,
    fault: Callable[[Runtime], str | None],
    close_call: Callable[[np.ndarray], bool] = lambda row: False,
    reduced: bool = True,
    fast: bool = True,
    bulk: bool = False,
) -> Runtime:
    """`fault` runs a candidate, which also warms it up, and says what is wrong with it.

    Without `reduced`, a fast runtime keeps to float32.
    """
    seconds: list[float] = []

    def agrees(runtime: Runtime, successor: str) -> bool:
        start = time.perf_counter()
        reason = fault(runtime)
        seconds.append(time.perf_counter() - start)
        if reason is None and seconds[-1] > _EMULATED * seconds[0]:
            reason = "it is slower, so this processor seems only to emulate it"
        if reason:
            _log.warning("%s is not used, and %s takes over: %s.", runtime.name, successor, reason)
        return reason is None

    try:
        if fast and device.type == "cuda":
            graph = CudaGraphRuntime(backbone, tail, device, reduced)
            if agrees(graph, "the plain runtime"):
                return graph
        elif fast:
            exact, quick = openvino_runtimes(backbone, tail, bulk, reduced)
            if agrees(exact, "the plain runtime"):
                trusted = quick if quick and agrees(quick, exact.name) else None
                return SecondLook(trusted, exact, close_call) if trusted else exact
    except Exception as error:  # Whatever stops a fast runtime, the plain one can serve.
        cause = " ".join(str(error).split())[:300]
        _log.warning("The fast runtime failed, and the plain runtime takes over: %s.", cause)
    runtime = PlainRuntime(backbone, tail, device)
    if reason := fault(runtime):
        raise InputError(
            f"even the plain runtime does not reproduce the model's results here ({reason}): "
            "install the library versions that `gpify info` lists, or train it again"
        )
    return runtime
