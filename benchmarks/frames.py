"""Times camera message to result, beside a plain and a tuned node on the same weights.

python benchmarks/frames.py PHOTOS MODEL...

The frames are those photos, enlarged and with a sensor's noise, so they fall near the threshold
as often as in use. CASES=1 in the environment keeps to the first kind of frame.
The tuned node needs the `benchmarks` extra on a CPU.
"""

import io
import os
import sys
import tempfile
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image

from gpify_ros import Model
from gpify_ros.evaluation.speed import plain_node, time_in_turns
from gpify_ros.images.decode import decode_message, decode_raw
from gpify_ros.images.photos import find_photos, read_photo

CASES = (
    *((1280, 720, encoding) for encoding in ("rgb8", "yuyv", "bayer_rggb8", "jpeg")),
    (320, 240, "rgb8"),
    (848, 480, "yuyv"),
    (1440, 1080, "bayer_rggb8"),
    (1920, 1200, "jpeg"),
    (3840, 2160, "rgb8"),
    (3840, 2160, "jpeg"),
)
PICTURES, FRAMES, HEADLINE_FRAMES = 20, 60, 300
Node = Callable[[Any], object]


def message(photo: Path, width: int, height: int, encoding: str) -> SimpleNamespace:
    rgb = cv2.resize(read_photo(photo), (width, height), interpolation=cv2.INTER_CUBIC)
    rgb = cv2.add(rgb, np.random.default_rng(0).integers(0, 5, rgb.shape, np.uint8))
    if encoding == "jpeg":
        packed = cv2.imencode(".jpg", rgb[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 90])[1]
        return SimpleNamespace(format="jpeg", data=bytearray(packed.data))
    pixels = cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_YUY2) if encoding == "yuyv" else rgb
    if encoding == "bayer_rggb8":
        pixels = rgb[..., 1].copy()
        pixels[::2, ::2], pixels[1::2, 1::2] = rgb[::2, ::2, 0], rgb[1::2, 1::2, 2]
    layout = {"width": width, "height": height, "step": pixels[0].nbytes, "is_bigendian": 0}
    return SimpleNamespace(encoding=encoding, data=bytearray(pixels.data), **layout)


def ours(model: Model) -> Node:
    return lambda frame: model(decode_message(frame, model.manifest.preprocessing.min_decode_size))


def plain(model: Model) -> Node:
    classify = plain_node(model)

    def decode(frame: Any) -> np.ndarray:
        if hasattr(frame, "format"):
            return np.asarray(Image.open(io.BytesIO(frame.data)))
        return decode_raw(frame)

    return lambda frame: classify(decode(frame))


def tuned(model: Model) -> Node:
    """OpenCV's quickest resize, the final feature, a linear head and softmax alone."""
    backbone, size = deepcopy(model.backbone).final_only(), model.manifest.preprocessing.size
    head = torch.nn.Linear(backbone.widths()[-1], len(model.classes))
    network = torch.nn.Sequential(backbone, head, torch.nn.Softmax(-1)).eval().requires_grad_(False)
    run = _compiled(network, model.device) if model.device.type == "cuda" else _onnx(network, size)

    def classify(frame: Any) -> object:
        if hasattr(frame, "format"):
            bgr = np.asarray(cv2.imdecode(np.frombuffer(frame.data, np.uint8), cv2.IMREAD_COLOR))
            return run(cv2.cvtColor(cv2.resize(bgr, (size, size)), cv2.COLOR_BGR2RGB)[None])
        return run(cv2.resize(decode_raw(frame), (size, size))[None])

    return classify


def _onnx(network: torch.nn.Module, size: int) -> Node:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as scratch:
        example, path = torch.zeros(1, size, size, 3, dtype=torch.uint8), f"{scratch}/peer.onnx"
        torch.onnx.export(network, (example,), path, input_names=["pixels"], verbose=False)
        session = onnxruntime.InferenceSession(path, options)
    return lambda pixels: session.run(None, {"pixels": pixels})


def _compiled(network: Any, device: torch.device) -> Node:
    network.to(device)[0].network.to(torch.float16, memory_format=torch.channels_last)
    compiled = torch.inference_mode()(torch.compile(network, mode="reduce-overhead"))
    return lambda pixels: compiled(torch.from_numpy(pixels).to(device)).cpu()


def main(photos: Path, *folders: Path) -> None:
    found = find_photos(photos)
    print("| Backbone, runtime | Frame | GPify | Plain | Tuned | x plain | x tuned |")
    print("|---" * 7 + "|")
    for folder in folders:
        (model := Model.load(folder)).compile()
        nodes = [make(model) for make in (ours, plain, tuned)]
        name = f"{model.manifest.backbone.name.partition('.')[0]}, {model.runtime.name}"
        for case in CASES[: int(os.environ.get("CASES", len(CASES)))]:
            pictures, frames = (100, HEADLINE_FRAMES) if case == CASES[0] else (PICTURES, FRAMES)
            chosen = np.random.default_rng(0).permutation(len(found))[:pictures]
            times = time_in_turns(nodes, [message(found[i], *case) for i in chosen], frames)
            cells = [f"{each.median_ms:.1f} / {each.p99_ms:.1f}" for each in times]
            cells += [f"{each.median_ms / times[0].median_ms:.1f}" for each in times[1:]]
            print(
                f"| {name} | {case[0]} x {case[1]} {case[2]} |", " | ".join(cells), "|", flush=True
            )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
