"""The lifecycle node that turns camera images into `ClassificationConfidence`."""

import logging
from typing import Any

from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.serialization import deserialize_message
from std_msgs.msg import Header

from gpify_ros.errors import InputError
from gpify_ros.images.messages import decode_compressed, decode_raw
from gpify_ros.images.pixels import BadImageError
from gpify_ros.model.model import Model
from gpify_ros.model.result import Status
from gpify_ros.msg import ClassificationConfidence, ClassNames
from gpify_ros.nodes.camera import Camera, image_type
from gpify_ros.nodes.newest import NewestFrameWorker
from gpify_ros.nodes.parameters import Parameters
from gpify_ros.nodes.verdicts import to_message

_LOG_EVERY_SECONDS = 5.0


class Classifier(LifecycleNode):
    def __init__(self, **node_options: Any) -> None:
        super().__init__("gpify", **node_options)
        self._settings = Parameters(self)
        self._model: Model | None = None
        self._camera: Camera | None = None
        self._worker: NewestFrameWorker | None = None
        self._failure = ""
        self._verdicts = self.create_publisher(ClassificationConfidence, "classification", 1)
        self._class_names: Any = None

    def autostart(self) -> None:
        if not self._settings["autostart"]:
            self.get_logger().info("Waiting for a lifecycle manager.")
        elif self.trigger_configure() == TransitionCallbackReturn.SUCCESS:
            self.trigger_activate()
        else:
            raise InputError(self._failure)

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        log, forward = logging.getLogger("gpify_ros"), _ToRosLog(self.get_logger())
        log.addHandler(forward)
        try:
            self._settings.check()
            model = Model.load(self._settings["model"], self._settings["device"])
        except Exception as error:  # rclpy would swallow it without a word.
            self._failure = str(error) if isinstance(error, InputError) else repr(error)
            self.get_logger().error(f"Cannot configure: {self._failure}")
            return TransitionCallbackReturn.FAILURE
        finally:
            log.removeHandler(forward)
        self._model, self._settings.in_use = model, True
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self._class_names = self.create_publisher(ClassNames, "classification/classes", latched)
        self._class_names.publish(ClassNames(model_id=model.model_id, names=model.classes))
        self.get_logger().info(
            f"Model {model.model_id}: {len(model.classes)} classes, threshold "
            f"{model.threshold:.3f}, {model.runtime.name} on {model.device} "
            f"({model.device_reason})."
        )
        if model.threshold > 1:
            self.get_logger().warning("This model accepts nothing: `gpify info` says why.")
        return TransitionCallbackReturn.SUCCESS

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._worker = NewestFrameWorker(self._classify)
        self._camera = Camera(self, self._compressed, self._worker.offer)
        self.get_logger().info(f"Active on {self._camera.topic}.")
        return TransitionCallbackReturn.SUCCESS

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._stop()
        return TransitionCallbackReturn.SUCCESS

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        self.release()
        return TransitionCallbackReturn.SUCCESS

    on_shutdown = on_error = on_cleanup

    def release(self) -> None:
        """Let go of the camera and the model, from any state."""
        self._stop()
        if self._class_names is not None:
            self.destroy_publisher(self._class_names)
        self._model, self._class_names, self._settings.in_use = None, None, False

    @property
    def _compressed(self) -> bool:
        return bool(self._settings["image_transport"] == "compressed")

    def _stop(self) -> None:
        if self._worker is not None:
            self._worker.stop()
        if self._camera is not None:
            self._camera.close()
        self._camera = self._worker = None

    def _classify(self, serialised: bytes) -> None:
        """Publish exactly one verdict, whatever goes wrong."""
        model, header, log = self._model, Header(), self.get_logger()
        assert model is not None
        try:
            image = _parsed(serialised, image_type(self._compressed))
            header = image.header
            result = model(decode_compressed(image) if self._compressed else decode_raw(image))
        except BadImageError as error:
            log.warning(f"Bad image: {error}.", throttle_duration_sec=_LOG_EVERY_SECONDS)
            result = model.failure(Status.BAD_IMAGE)
        except Exception as error:
            log.error(f"Inference failed: {error!r}", throttle_duration_sec=_LOG_EVERY_SECONDS)
            result = model.failure(Status.INFERENCE_ERROR)
        self._verdicts.publish(to_message(result, header))


def _parsed(serialised: bytes, message_type: Any) -> Any:
    try:
        return deserialize_message(serialised, message_type)
    except Exception as error:  # Each middleware has its own.
        raise BadImageError(f"the message cannot be deserialised ({error})") from error


class _ToRosLog(logging.Handler):
    def __init__(self, ros_log: Any) -> None:
        super().__init__(logging.WARNING)
        self._ros_log = ros_log

    def emit(self, record: logging.LogRecord) -> None:
        self._ros_log.warning(record.getMessage())
