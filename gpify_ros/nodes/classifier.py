"""The lifecycle node that turns camera images into `ClassificationConfidence`."""

import logging
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from sensor_msgs.msg import Image

from gpify_ros.errors import InputError
from gpify_ros.model.model import Model
from gpify_ros.msg import ClassificationConfidence, ClassNames
from gpify_ros.nodes.conversions import LATCHED, VERDICTS, steady_timer, under_verdicts
from gpify_ros.nodes.diagnostics import Level, Problem, publish_diagnostics
from gpify_ros.nodes.overlay import DeclinedFrames
from gpify_ros.nodes.pipeline import Pipeline
from gpify_ros.nodes.running import Parameters, run_node
from gpify_ros.settings import ClassifierSettings

LIVE_SETTINGS = ("threshold", "max_rate")


class Classifier(LifecycleNode):
    def __init__(self, **node_options: Any) -> None:
        super().__init__("gpify", **node_options)
        self._settings = Parameters(self, ClassifierSettings, self._change)
        self._model: Model | None = None
        self._declined: DeclinedFrames | None = None
        self._pipeline: Pipeline | None = None
        self._failure = ""
        self._verdicts = self.create_publisher(ClassificationConfidence, VERDICTS, 1)
        self._pictures = self.create_publisher(Image, under_verdicts(self, "image"), 1)
        self._class_names: Any = None
        publish_diagnostics(self, self._diagnose)
        steady_timer(self, 0.5, self._check_device)
        _refuse_invalid_transitions(self._service_change_state)

    def start(self) -> None:
        if not self._settings.current.autostart:
            self.get_logger().info("Waiting for a lifecycle manager.")
        elif self.trigger_configure() == TransitionCallbackReturn.SUCCESS:
            self.trigger_activate()
        else:
            raise InputError(self._failure)

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        try:
            model = self._load(self._settings.current)
        except Exception as error:  # rclpy would swallow it without a word.
            self._failure = str(error) if isinstance(error, InputError) else repr(error)
            self.get_logger().error(f"Cannot configure: {self._failure}")
            return TransitionCallbackReturn.FAILURE
        self._model, self._failure = model, ""
        topic = under_verdicts(self, "classes")
        self._class_names = self.create_publisher(ClassNames, topic, LATCHED)
        self._class_names.publish(ClassNames(model_id=model.model_id, names=model.classes))
        self.get_logger().info(
            f"Model {model.model_id}: {len(model.classes)} classes, threshold "
            f"{model.threshold:.3f}, {model.runtime.name} on {model.device} "
            f"({model.device_reason})."
        )
        for _, text in _threshold_problems(model):
            self.get_logger().warning(f"{text}.")
        return TransitionCallbackReturn.SUCCESS

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        assert self._model is not None
        outputs = (self._verdicts, self._pictures, self._declined)
        self._pipeline = Pipeline(self, self._model, self._settings.current, *outputs)
        self.get_logger().info(f"Active on {self._pipeline.camera.topic}.")
        return TransitionCallbackReturn.SUCCESS

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._stop()
        return TransitionCallbackReturn.SUCCESS

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        self.release()
        torch.cuda.empty_cache()
        return TransitionCallbackReturn.SUCCESS

    on_shutdown = on_error = on_cleanup

    def release(self) -> None:
        """Let go of the camera and the model, from any state."""
        self._stop()
        if self._class_names is not None:
            self.destroy_publisher(self._class_names)
        self._model = self._class_names = self._declined = None

    def _check_device(self) -> None:
        """After a fatal error, CUDA works again only in a new process."""
        if self._pipeline is not None and self._pipeline.device_lost:
            raise InputError("CUDA has failed for good in this process: start the node again")

    def _stop(self) -> None:
        if self._pipeline is not None:
            self._pipeline.close()
        self._pipeline = None

    def _load(self, settings: ClassifierSettings) -> Model:
        if not settings.model:
            raise InputError("the parameter model is not set: give it a folder from `gpify train`")
        folder = Path(settings.save_declined).expanduser()
        saving = settings.save_declined
        self._declined = DeclinedFrames(folder, settings.save_limit_mb) if saving else None
        log, forward = logging.getLogger("gpify_ros"), _ToRosLog(self.get_logger())
        log.addHandler(forward)
        try:
            model = Model.load(settings.model, settings.device, threads=settings.threads)
            if settings.compile:
                model.compile()
        finally:
            log.removeHandler(forward)
        model.set_threshold(settings.threshold or None)
        return model

    def _change(self, settings: ClassifierSettings) -> None:
        if self._model is None:
            return
        for name, value in self._settings.current:
            if name not in LIVE_SETTINGS and getattr(settings, name) != value:
                raise InputError(f"{name} is in use: deactivate and clean up the node first")
        self._model.set_threshold(settings.threshold or None)
        if self._pipeline is not None:
            self._pipeline.inference.limit(settings.max_rate)

    def _diagnose(self) -> tuple[list[Problem], dict[str, object]]:
        if (model := self._model) is None:
            failed = (Level.ERROR, f"Cannot configure: {self._failure}")
            return [failed if self._failure else (Level.WARN, "Not configured")], {}
        problems: list[Problem] = [(Level.WARN, "Not active")]
        values: dict[str, object] = {}
        if self._pipeline is not None:
            problems, values = self._pipeline.health.report(time.monotonic_ns())
        if self._declined is not None and self._declined.problem:
            problems.append((Level.WARN, self._declined.problem))
        return problems + _threshold_problems(model), values | {
            "device": f"{model.device} ({model.device_reason})",
            "runtime": model.runtime.name,
            "model": self._settings.current.model,
            "model id": model.model_id,
            "threshold": round(model.threshold, 4),
        }


def _refuse_invalid_transitions(service: Any) -> None:
    """rclpy raises, and so ends the node, when a manager asks by number for an impossible one."""
    change_state = service.callback

    def guarded(request: Any, response: Any) -> Any:
        with suppress(RuntimeError):
            return change_state(request, response)
        return response

    service.callback = guarded


def _threshold_problems(model: Model) -> list[Problem]:
    if model.threshold < model.manifest.threshold:
        return [(Level.WARN, "The threshold is under the model's own, so its risk is unknown")]
    if model.threshold > 1:
        return [(Level.WARN, "The threshold accepts nothing: see `gpify info`")]
    return []


class _ToRosLog(logging.Handler):
    def __init__(self, ros_log: Any) -> None:
        super().__init__(logging.WARNING)
        self._ros_log = ros_log

    def emit(self, record: logging.LogRecord) -> None:
        self._ros_log.warning(record.getMessage())


def main() -> int:
    usage = "gpify-node --ros-args -p model:=MODEL -r image:=TOPIC [-p NAME:=VALUE ...]"
    return run_node(Classifier, usage, ClassifierSettings)
