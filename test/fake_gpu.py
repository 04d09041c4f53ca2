"""A stand-in for a CUDA GPU, so that the code for one runs on any computer.

A tensor on it is a CPU tensor whose storage is marked, so it holds real values. It says that its
device is `cuda:0`, and is refused wherever CUDA would refuse it. A graph records its operators and
replays them on the same memory. This tests our use of torch, and not CUDA's kernels or timing.
"""

import threading
import weakref
from collections import Counter
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

aten, CUDA = torch.ops.aten, torch.device("cuda", 0)
STREAMS_IN_A_POOL = 32
NO_KERNELS = "CUDA error: no kernel image is available for execution on the device\nSee the docs."
ILLEGAL_ADDRESS = "CUDA error: an illegal memory access was encountered\nSee the docs."
_MATRIX_PRODUCTS = {aten.mm, aten.addmm, aten.bmm, aten.mv, aten.linear, aten.matmul}
_CONVOLUTIONS = {aten.convolution, aten.convolution_backward, aten.conv2d}
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_READS_BACK = {aten._local_scalar_dense, aten.item, aten.nonzero, aten.is_nonzero, aten.equal}
_PROPERTIES = {
    Tensor.device.__get__: CUDA,
    Tensor.is_cuda.__get__: True,
    Tensor.is_cpu.__get__: False,
}


def _tensors(value):
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    return [t for each in value for t in _tensors(each)] if isinstance(value, list | tuple) else []


def _place(tensor):
    return getattr(tensor.untyped_storage(), "place", "cpu")


def _frozen(value):
    """An argument as a graph keeps it: memory by its address, and a CPU's scalar by its value."""
    if isinstance(value, Tensor):
        return value.clone() if _place(value) == "cpu" else value.detach()
    return type(value)(map(_frozen, value)) if isinstance(value, list | tuple) else value


class FakeGpu:
    def __init__(self):
        self.memory, self.used = float("inf"), 0
        self.capability = (9, 0)
        self.fails = lambda operator, tensors: None
        """Gives the error that a kernel should raise, if any."""
        self.lost = False
        self.operators = Counter()
        self.in_tf32 = set()
        self.graphs = weakref.WeakSet()
        self.workspaces = {}
        """cuBLAS's, by stream. `torch.compile(mode="reduce-overhead")` clears them all."""
        self._streams_given = Counter()
        self._thread = threading.local()

    @contextmanager
    def installed(self):
        run, autocast = threading.Thread.run, torch.autocast
        group = torch.optim.Optimizer._group_tensors_by_device_and_dtype

        def run_with_the_gpu(thread):
            with _Functions(self):
                run(thread)

        def grouped(lists, **options):
            found = group(lists, **options).items()
            return {(lists[0][0].device, dtype): value for (_, dtype), value in found}

        replacements = {
            "is_available": lambda: True,
            "device_count": lambda: 1,
            "current_device": lambda: 0,
            "get_device_name": lambda device: "Fake GPU",
            "get_device_capability": lambda device: self.capability,
            "device": lambda device: nullcontext(),
            "empty_cache": self._check,
            "is_current_stream_capturing": lambda: self._capturing is not None,
            "current_stream": lambda device=None: self._stream(self._current),
            "Stream": self._pooled_stream,
            "stream": self._on_stream,
            "CUDAGraph": lambda: _Graph(self),
            "graph": self._capture,
        }
        with pytest.MonkeyPatch.context() as patch, _Functions(self):
            for name, replacement in replacements.items():
                patch.setattr(torch.cuda, name, replacement)
            patch.setattr(torch, "autocast", lambda kind, *a, **k: autocast("cpu", *a, **k))
            # Optimisers and data loaders would ask it for the real GPU.
            patch.setattr(torch.accelerator, "current_accelerator", lambda *a, **k: None)
            patch.setattr(threading.Thread, "run", run_with_the_gpu)
            patch.setattr(torch.optim.Optimizer, group.__name__, staticmethod(grouped))
            yield self

    @property
    def _current(self):
        return getattr(self._thread, "stream", "default")

    @property
    def _capturing(self):
        return getattr(self._thread, "graph", None)

    def _check(self):
        if self.lost:
            raise RuntimeError(ILLEGAL_ADDRESS)

    def _refuse_in_a_capture(self, what):
        if self._capturing is not None:
            raise RuntimeError(f"{what} is not permitted while a stream is capturing")

    def _stream(self, key):
        def synchronize():
            self._check()
            self._refuse_in_a_capture("waiting")

        return SimpleNamespace(
            key=key, device=CUDA, synchronize=synchronize, wait_stream=lambda other: None
        )

    def _pooled_stream(self, device=None, priority=0):
        self._streams_given[priority] += 1
        return self._stream((priority, self._streams_given[priority] % STREAMS_IN_A_POOL))

    @contextmanager
    def _on_stream(self, stream):
        before, self._thread.stream = self._current, stream.key
        try:
            yield
        finally:
            self._thread.stream = before

    @contextmanager
    def _capture(self, graph, stream, capture_error_mode="global"):
        self._check()
        graph.stream, self._thread.graph = stream.key, graph
        try:
            with self._on_stream(stream):
                yield
        finally:
            self._thread.graph = None
            graph.undo()

    def _allocate(self, tensor):
        if _place(tensor) == "cuda":
            return
        storage = tensor.untyped_storage()
        if self.used + (size := storage.nbytes()) > self.memory:
            raise torch.cuda.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size} B.")
        storage.place, self.used = "cuda", self.used + size
        weakref.finalize(storage, lambda: setattr(self, "used", self.used - size))

    def _use_libraries(self, operator, tensors):
        if operator in _MATRIX_PRODUCTS:
            # A workspace that is made in a capture lies in that graph's private memory.
            graph = self._capturing
            if self._current not in self.workspaces:
                self.workspaces[self._current] = _Workspace()
                if graph is not None:
                    graph.private.append(self.workspaces[self._current])
            if graph is not None:
                graph.workspaces.append(weakref.ref(self.workspaces[self._current]))
        if operator in _MATRIX_PRODUCTS | _CONVOLUTIONS and tensors[0].dtype == torch.float32:
            backends = torch.backends
            library = backends.cudnn.conv if operator in _CONVOLUTIONS else backends.cuda.matmul
            if library.fp32_precision == "tf32":
                self.in_tf32.add(operator)


class _Workspace:
    pass


class _Graph:
    def __init__(self, gpu):
        self.gpu, self.stream = gpu, None
        self.steps, self.written, self.workspaces, self.private = [], [], [], []
        gpu.graphs.add(self)

    def __del__(self):
        """As in https://github.com/pytorch/pytorch/issues/193402."""
        self.gpu.workspaces.pop(self.stream, None)
        for stream, workspace in list(self.gpu.workspaces.items()):
            if workspace in self.private:
                del self.gpu.workspaces[stream]

    def record(self, operator, args, kwargs):
        given = dict(zip((each.name for each in operator._schema.arguments), args, strict=False))
        for each in operator._schema.arguments:
            if each.alias_info and each.alias_info.is_write:
                written = _tensors((given | kwargs).get(each.name))
                self.written += [(t.detach(), t.clone()) for t in written]
        frozen = _frozen(args), {name: _frozen(value) for name, value in kwargs.items()}
        result = operator(*args, **kwargs)
        self.steps.append((operator, *frozen, [t.detach() for t in _tensors(result)]))
        return result

    def undo(self):
        """A capture runs nothing."""
        with torch._C.DisableTorchFunction(), torch.inference_mode():
            while self.written:
                tensor, before = self.written.pop()
                tensor.copy_(before)

    def replay(self):
        self.gpu.lost |= any(workspace() is None for workspace in self.workspaces)
        self.gpu._check()
        self.gpu.operators["replay"] += 1
        with torch._C.DisableTorchFunction(), torch.inference_mode():
            for operator, args, kwargs, places in self.steps:
                for place, result in zip(places, _tensors(operator(*args, **kwargs)), strict=True):
                    if place.data_ptr() != result.data_ptr():
                        place.copy_(result)


class _Functions(TorchFunctionMode):
    """Sees what Python asks of torch, and sends all that touches the GPU through `_Kernels`."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if function in (Tensor.to, Tensor.cpu, Tensor.cuda):
            return self._move(function, *args, **kwargs)
        if kwargs.pop("pin_memory", False):
            (result := function(*args, **kwargs)).untyped_storage().place = "pinned"
            return result
        on_gpu = any(_place(t) == "cuda" for t in _tensors((args, kwargs)))
        if kwargs.get("device") is not None and torch.device(kwargs["device"]).type == "cuda":
            on_gpu, kwargs["device"] = True, "cpu"
        if not on_gpu:
            return function(*args, **kwargs)
        if function in _PROPERTIES:
            return _PROPERTIES[function]
        if function in (Tensor.numpy, Tensor.__array__):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if function is Tensor.tolist:
            self.gpu._refuse_in_a_capture("reading a value")
        if function is Tensor.__deepcopy__:
            function, args = Tensor.clone, args[:1]
        with _Kernels(self.gpu):
            return function(*args, **kwargs)

    def _move(self, function, tensor, *args, copy=False, **kwargs):
        here = _place(tensor) == "cuda"
        if function is Tensor.to:
            device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
            there = here if device is None else device.type == "cuda"
            if args and isinstance(args[0], Tensor):
                there = _place(args[0]) == "cuda"
            if not here and not there:
                return tensor.to(*args, copy=copy, **kwargs)
        else:
            there, dtype, layout = function is Tensor.cuda, None, None
        if here != there:
            self.gpu._check()
            self.gpu._refuse_in_a_capture("a copy to or from memory that is not pinned")
        options = {"memory_format": layout or torch.preserve_format, "copy": copy or here != there}
        with _Kernels(self.gpu) if here and there else nullcontext():
            moved = tensor.to(dtype or tensor.dtype, **options)
        if there:
            self.gpu._allocate(moved)
        if here != there and moved.requires_grad and torch.is_grad_enabled():
            raise NotImplementedError("the fake GPU passes no gradient between devices")
        return moved


class _Kernels(TorchDispatchMode):
    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        gpu, kwargs, name = self.gpu, kwargs or {}, operator.overloadpacket
        tensors = _tensors((args, kwargs))
        if name is aten.lift_fresh:  # A constant from Python, which is uploaded.
            if args[0].dim():
                gpu._refuse_in_a_capture("a copy from memory that is not pinned")
            gpu._allocate(args[0])
        places = {_place(t) for t in tensors if t.dim() or _place(t) == "cuda"}
        if operator.is_view or torch.Tag.inplace_view in operator.tags:
            result = operator(*args, **kwargs)
            # In inference mode, `to`, `reshape` and `contiguous` come whole, and may copy.
            for tensor in _tensors(result) if "cuda" in places else ():
                gpu._allocate(tensor)
            return result
        if places and "cuda" not in places:
            return operator(*args, **kwargs)
        gpu._check()
        if error := gpu.fails(name, tensors):
            raise RuntimeError(error)
        if len(places) > 1:
            if name is not aten.copy_ and not (name in _INDEXING and _place(args[0]) == "cuda"):
                raise RuntimeError(f"{operator} expected all tensors to be on the same device")
            if "cpu" in places:
                gpu._refuse_in_a_capture("a copy to or from memory that is not pinned")
        if name in _READS_BACK or (name in _INDEXING and _has_mask(args[1])):
            gpu._refuse_in_a_capture("reading a value")
        gpu.operators[name] += 1
        gpu._use_libraries(name, tensors)
        graph = gpu._capturing
        result = (
            operator(*args, **kwargs) if graph is None else graph.record(operator, args, kwargs)
        )
        for tensor in _tensors(result):
            if not any(tensor is given for given in tensors):
                gpu._allocate(tensor)
        return result


def _has_mask(indices):
    return any(index.dtype == torch.bool for index in _tensors(indices))
