"""Picks the fastest runtime that gives the right answers on this machine."""

import logging
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch

from gpify_ros.confidence.cuda_graph import full_float32
from gpify_ros.confidence.scorer import Scorer
from gpify_ros.errors import InputError, brief
from gpify_ros.runtimes.cuda import CudaGraphRuntime
from gpify_ros.runtimes.openvino import OpenVinoRuntime
from gpify_ros.runtimes.runtime import EagerRuntime, Network, Runtime, RuntimeOptions

RUNTIMES: tuple[type[Runtime], ...] = (CudaGraphRuntime, OpenVinoRuntime, EagerRuntime)
"""Tried in this order. An error in the last is not caught."""
Validate = Callable[[Runtime], str | None]
"""Runs a candidate, which also warms it up, and says what is wrong with it."""

_log = logging.getLogger(__name__)
# Emulated bfloat16 takes about 30 times as long as float32. A busy computer must not look like it.
_EMULATED = 8


class Selection(NamedTuple):
    runtime: Runtime
    float32_fallback: Runtime | None = None
    """For frames near the threshold, where `runtime` has reduced precision."""


# Converting for OpenVINO and validating a runtime both compute on the CPU.
@full_float32(torch.device("cpu"))
def select_runtime(
    network: Network,
    scorer: Scorer | None,
    device: torch.device,
    options: RuntimeOptions,
    validate: Validate,
) -> Selection:
    *faster, last = (kind for kind in RUNTIMES if kind.serves(device, options))
    for kind in faster:
        build = partial(kind, network, scorer, device, options)
        exact, exact_seconds = _validated(build, validate, kind.name, "the next runtime")
        if exact is None:
            continue
        if not options.reduced:
            return Selection(exact)
        # Float32 is as right, so on a CPU giving way to it is no cause for a warning.
        level = logging.INFO if device.type == "cpu" else logging.WARNING
        name = "Reduced precision"
        quick, seconds = _validated(exact.reduced_precision, validate, name, exact.name, level)
        if quick and device.type == "cpu" and seconds > _EMULATED * exact_seconds:
            _log.info(
                "%s is not used, because this processor seems only to emulate it.", quick.name
            )
            quick = None
        return Selection(quick, exact) if quick else Selection(exact)
    runtime = last(network, scorer, device, options)
    if reason := validate(runtime):
        if device.type == "cuda":
            raise RuntimeError(f"CUDA does not reproduce the model's results, as {reason}")
        raise InputError(
            f"even the plain runtime does not reproduce the model's results here ({reason}): "
            "install the library versions that `gpify info` lists, or train it again"
        )
    return Selection(runtime)


@full_float32(torch.device("cpu"))
def compiled_runtime(runtime: Runtime, validate: Validate) -> Runtime:
    """`runtime` itself if it has nothing to compile, or if that fails, as on a Jetson."""
    return _validated(runtime.compiled, validate, "torch.compile", runtime.name)[0] or runtime


def _validated(
    build: Callable[[], Runtime | None],
    validate: Validate,
    name: str,
    successor: str,
    level: int = logging.WARNING,
) -> tuple[Runtime | None, float]:
    """The runtime if it works, and the seconds that its validation took."""
    try:
        if (runtime := build()) is None:
            return None, 0.0
        start = time.perf_counter()
        reason, seconds = validate(runtime), time.perf_counter() - start
    except InputError:
        raise
    except Exception as error:  # Whatever stops one runtime, the next may serve.
        _log.warning("%s failed, and %s takes over: %s.", name, successor, brief(error))
        return None, 0.0
    if reason:
        _log.log(level, "%s is not used, and %s takes over: %s.", runtime.name, successor, reason)
    return None if reason else runtime, seconds
