"""The classifier in the test's own process, over real DDS, where its insides can be upset."""

import threading
import weakref

import cv2
import numpy as np
import pytest
import torch
from diagnostic_msgs.msg import DiagnosticStatus
from rcl_interfaces.srv import DescribeParameters
from sensor_msgs.msg import Image

from gpify_ros import InputError, Model, Status
from gpify_ros.images.decode import decode_raw
from gpify_ros.images.photos import find_photos, read_photo
from gpify_ros.msg import ClassificationConfidence
from gpify_ros.nodes import pipeline
from gpify_ros.nodes.conversions import image_message
from gpify_ros.nodes.overlay import COLOURS
from gpify_ros.runtimes.validation import FrameProbes
from gpify_ros.settings import ClassifierSettings


@pytest.fixture
def brick(drive, ground_model):
    return next(step.frame for step in drive[:8] if ground_model(step.frame).accepted)


@pytest.fixture
def hosted(rig, ground_folder, brick, tmp_path):
    node = rig.host(model=str(ground_folder), save_declined=str(tmp_path / "declined"))
    camera = rig.node.create_publisher(Image, "image", 1)
    rig.connect(camera, image_message(brick))
    return node, camera


def stream(rig, camera, frame, offset=0):
    def publish():
        image = image_message(frame)
        image.header.stamp = rig.node.get_clock().now().to_msg()
        image.header.stamp.sec += offset
        camera.publish(image)

    return rig.node.create_timer(0.03, publish)


def test_odd_encodings_and_padded_rows_give_the_same_verdict(rig, hosted, brick):
    grey, camera = brick[..., 0], hosted[1]
    expected = rig.judge(camera, image_message(brick))
    deep = image_message(grey.astype(">u2") * np.array(257, ">u2"), "mono16")
    padded = image_message(np.pad(brick.reshape(240, -1), ((0, 0), (0, 4))))
    padded.width = 320
    luma = np.round(16 + grey * (219 / 255)).astype(np.uint8)
    planar = image_message(np.r_[luma, np.full_like(luma[:120], 128)], "nv21")
    planar.height, deep.is_bigendian = 240, 1
    for image in (
        image_message(cv2.cvtColor(brick, cv2.COLOR_RGB2BGRA), "bgra8"),
        image_message(grey, "8UC1"),
        image_message(brick, "8UC3"),
        image_message(np.dstack([luma, np.full_like(luma, 128)]), "yuv422_yuy2"),
        *(deep, padded, planar),
    ):
        assert rig.judge(camera, image).confidence == pytest.approx(expected.confidence, abs=0.03)
    assert rig.judge(camera, image_message(grey, "bayer_rggb8")).label == "brick"


def test_threshold_and_max_rate_change_at_run_time_and_nothing_else_does(
    rig, hosted, brick, ground_model
):
    camera, names = hosted[1], list(ClassifierSettings.model_fields)
    described = rig.call(DescribeParameters, "describe_parameters", names=names).descriptors
    assert all(each.description for each in described)
    assert rig.set("threshold", 1).successful
    verdict = rig.judge(camera, image_message(brick))
    assert (verdict.threshold, verdict.accepted) == (1, False)
    assert "accept every frame" in rig.set("threshold", 1 / 3).reason
    assert "is in use" in rig.set("device", "cpu").reason
    assert rig.set("threshold", 0.4).successful
    rig.diagnosis("under the model's own")
    assert rig.set("threshold", 0.0).successful
    assert rig.judge(camera, image_message(brick)).threshold == ground_model.threshold

    assert rig.set("max_rate", 1e-6).successful
    timer, before = stream(rig, camera, brick), len(rig.verdicts)
    rig.wait(lambda: int(rig.diagnosis()[1]["dropped frames"]) > 10)
    assert len(rig.verdicts) == before
    timer.cancel()
    assert rig.set("max_rate", 0).successful
    rig.wait(lambda: len(rig.verdicts) > before)


def test_diagnostics_name_what_is_wrong_and_keep_coming_while_inference_hangs(
    rig, hosted, drive, ground_model
):
    node, camera = hosted
    stream(rig, camera, drive[8].frame, offset=-40)
    status, values = rig.diagnosis("of frames are unfamiliar")
    assert status.level == DiagnosticStatus.WARN
    assert "Clock offset" in status.message
    assert (values["model id"], values["bad frames"]) == (ground_model.model_id, "0")
    assert values["device"].startswith(("cpu", "cuda"))
    assert min(float(values[key]) for key in ("rate in (Hz)", "rate out (Hz)", "latency (ms)")) > 0

    runtime, released = node._model.runtime, threading.Event()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(runtime), "__call__", lambda *_: released.wait() / 0)
        try:
            assert rig.diagnosis("One inference has run")[0].level == DiagnosticStatus.ERROR
        finally:
            released.set()


def test_a_failure_inside_inference_is_published_and_passes(rig, hosted, brick, monkeypatch):
    node, camera = hosted
    runtime = type(node._model.runtime)
    honest = runtime.__call__

    def out_of_memory(*_):
        raise torch.cuda.OutOfMemoryError("CUDA out of memory")

    def not_a_number(*given):
        return {name: values * np.nan for name, values in honest(*given).items()}

    for fault, cause in ((out_of_memory, "out of memory"), (not_a_number, "NaN")):
        monkeypatch.setattr(runtime, "__call__", fault)
        verdict = rig.judge(camera, image_message(brick))
        assert (verdict.status, verdict.accepted) == (Status.INFERENCE_ERROR, False)
        assert rig.diagnosis(cause)[0].level == DiagnosticStatus.ERROR
    monkeypatch.undo()
    assert rig.judge(camera, image_message(brick)).accepted


def test_the_verdict_is_drawn_only_while_someone_listens(rig, hosted, brick, monkeypatch):
    drawn, draw = [], pipeline.draw_verdict
    monkeypatch.setattr(pipeline, "draw_verdict", lambda *a: drawn.append(a) or draw(*a))
    for _ in range(3):
        rig.judge(hosted[1], image_message(brick))
    assert not drawn
    pictures = rig.listen(Image, "classification/image")
    stream(rig, hosted[1], brick)
    picture = rig.more(pictures)[0]
    rig.wait(lambda: picture.header in [verdict.header for verdict in rig.verdicts])
    assert tuple(decode_raw(picture)[0, 0]) == COLOURS[Status.ACCEPTED]
    np.testing.assert_array_equal(decode_raw(picture)[100:200, 50:250], brick[100:200, 50:250])


def test_declined_frames_are_saved_and_cleanup_frees_the_model(rig, hosted, drive, tmp_path):
    node, camera = hosted
    assert not (tmp_path / "declined").exists()
    rig.judge(camera, image_message(drive[8].frame))
    rig.wait(lambda: list(tmp_path.glob("declined/unfamiliar/[!.]*")))
    (saved,) = find_photos(tmp_path / "declined")
    assert np.abs(read_photo(saved).astype(int) - drive[8].frame).mean() < 2
    model = weakref.ref(node._model)
    node.trigger_deactivate()
    node.trigger_cleanup()
    assert model() is None


def test_the_model_is_warm_before_the_node_goes_active(rig, ground_folder, monkeypatch):
    runs, run = [], FrameProbes.run
    monkeypatch.setattr(FrameProbes, "run", lambda *given: runs.append(given[1]) or run(*given))
    node = rig.host(model=str(ground_folder), autostart=False)
    assert not runs
    node.trigger_configure()
    assert node._model.runtime.name in [runtime.name for runtime in runs]


def test_two_cameras_keep_apart_through_namespaces_and_remapping(rig, ground_folder, drive):
    heard = {}
    for name, step in (("front", drive[0]), ("rear", drive[16])):
        remaps = ("-r", f"image:={rig.namespace}/{name}_lens", "-r", "classification:=ground")
        rig.host(*remaps, namespace=f"/{name}", model=str(ground_folder))
        stream(rig, rig.node.create_publisher(Image, f"{name}_lens", 1), step.frame)
        heard[step.scene] = rig.listen(ClassificationConfidence, f"{name}/ground")
        rig.more(rig.listen(Image, f"{name}/ground/image"))
    for scene, verdicts in heard.items():
        assert {verdict.label for verdict in rig.more(verdicts, 3)} == {scene}


def test_the_node_ends_once_cuda_is_lost(rig, hosted, brick, monkeypatch):
    node, camera = hosted
    monkeypatch.setattr(type(node._model.runtime), "__call__", lambda *_: 1 / 0)
    monkeypatch.setattr(pipeline, "is_lost", lambda device: True)
    camera.publish(image_message(brick))
    with pytest.raises(InputError, match="start the node again"):
        rig.wait(lambda: False)


@pytest.mark.parametrize("asked", [False, True])
def test_it_compiles_only_when_asked_and_before_going_active(
    rig, ground_folder, monkeypatch, asked
):
    compiled = []
    monkeypatch.setattr(Model, "compile", lambda _: compiled.append(threading.current_thread()))
    rig.host(model=str(ground_folder), autostart=False, compile=asked).trigger_configure()
    assert compiled == [threading.current_thread()] * asked
