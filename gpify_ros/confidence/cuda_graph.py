"""What it takes to get right answers from CUDA: true float32, and graphs that stay valid."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

WARM_UP_RUNS = 3
# torch allows one capture at a time in a process, and compiling beside one can invalidate it.
_ONE_AT_A_TIME = threading.RLock()
_PRECISION_LOCK = threading.Lock()
_precision_users: Counter[str] = Counter()
_hosts_precision: dict[str, list[Callable[[], None]]] = {}
_graphs_by_device: "WeakValueDictionary[torch.device, CudaGraphs]" = WeakValueDictionary()


@contextmanager
def full_float32(device: torch.device) -> Iterator[None]:
    """No TF32, which cuDNN uses by default and which keeps 10 of 23 bits, and no autocast.

    torch's switches hold for the whole process, so the last thread to leave puts them back.
    """
    kind = device.type
    with _PRECISION_LOCK:
        if not _precision_users[kind]:
            _hosts_precision[kind] = list(_switch_to_float32(kind))
        _precision_users[kind] += 1
    try:
        with torch.autocast(kind, enabled=False):
            yield
    finally:
        with _PRECISION_LOCK:
            _precision_users[kind] -= 1
            if not _precision_users[kind]:
                for restore in _hosts_precision.pop(kind):
                    restore()


def _switch_to_float32(kind: str) -> Iterator[Callable[[], None]]:
    """Yields the way back for each switch that it moves."""
    backends: Any = torch.backends
    if torch.__version__ >= "2.9":
        # The older switches raise an error once a host program has used these.
        cuda = backends.cudnn.conv, backends.cuda.matmul
        for library in cuda if kind == "cuda" else (backends.mkldnn.conv, backends.mkldnn.matmul):
            if (before := library.fp32_precision) not in ("ieee", "none"):
                library.fp32_precision = "ieee"
                yield partial(setattr, library, "fp32_precision", before)
    elif kind == "cuda":
        yield partial(setattr, backends.cudnn, "allow_tf32", backends.cudnn.allow_tf32)
        yield partial(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        backends.cudnn.allow_tf32 = False
        torch.set_float32_matmul_precision("highest")


class CudaGraphs:
    """All our graphs on one GPU. They are destroyed together, once none of them is in use.

    Graphs on one stream share a cuBLAS workspace, and destroying any of them frees it
    (https://github.com/pytorch/pytorch/issues/193402). A stream each would not help, because torch
    hands out the same 32 in turn. So even a graph that failed or was replaced is kept.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._kept: list[torch.cuda.CUDAGraph] = []
        self._warm_up_stream = torch.cuda.Stream(device)
        # Only graphs run here, so the workspace is made in the first one's private memory. There it
        # survives a host's `torch.compile(mode="reduce-overhead")`, which frees all the others.
        # High priority is a separate pool of streams, which few programs draw from.
        self._stream = torch.cuda.Stream(device, priority=-1)

    @staticmethod
    def on(device: torch.device) -> "CudaGraphs":
        with _ONE_AT_A_TIME:
            return _graphs_by_device.get(device) or _graphs_by_device.setdefault(
                device, CudaGraphs(device)
            )

    def warm_up(self, work: Callable[[], object]) -> None:
        """Run it eagerly. cuDNN, cuBLAS and `torch.compile` cannot set up during a capture."""
        with self._using(self._warm_up_stream):
            work()
            self._warm_up_stream.synchronize()

    def capture(self, work: Callable[[], object]) -> Callable[[], None]:
        """Record it without running it. The result replays it, and waits for the end.

        The calling thread must have warmed `work` up, because each thread has its own cuBLAS.
        """
        with self._using(self._stream):
            self._kept.append(graph := torch.cuda.CUDAGraph())
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                work()
        return partial(self._replay, graph, work)

    def _replay(self, graph: torch.cuda.CUDAGraph, work: object) -> None:
        """A graph has only addresses, so `work` is held to keep its tensors alive."""
        with _ONE_AT_A_TIME, torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            graph.replay()
            self._stream.synchronize()

    @contextmanager
    def _using(self, stream: torch.cuda.Stream) -> Iterator[None]:
        with _ONE_AT_A_TIME, torch.cuda.device(self._device), full_float32(self._device):
            torch.cuda.current_stream().synchronize()
            # This also restores the caller's stream after a failed capture, which torch does not.
            with torch.cuda.stream(stream):
                yield


class GraphedStep:
    """A training step as a graph, because launching its small kernels costs the most.

    Each call is exactly one step. Each size of batch gets a graph, after a few eager steps.
    """

    def __init__(self, step: Callable[[Tensor], None], device: torch.device) -> None:
        self._step, self._device, self._graphs = step, device, CudaGraphs.on(device)
        self._calls: Counter[int] = Counter()
        self._replays: dict[int, tuple[Callable[[], None], Tensor]] = {}

    def __call__(self, batch: Tensor) -> None:
        self._calls[size := len(batch)] += 1
        if self._calls[size] <= WARM_UP_RUNS:
            self._graphs.warm_up(partial(self._step, batch))
            return
        if size not in self._replays:
            place = batch.clone()
            self._replays[size] = self._graphs.capture(partial(self._step, place)), place
        replay, place = self._replays[size]
        place.copy_(batch)
        torch.cuda.current_stream(self._device).synchronize()
        replay()
