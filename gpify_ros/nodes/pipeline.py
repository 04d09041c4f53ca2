"""What an active classifier does with each frame: decode, judge, publish, then draw and save."""

import re
import time
from functools import partial
from typing import Any

import numpy as np
from builtin_interfaces.msg import Time
from rclpy.node import Node
from std_msgs.msg import Header

from gpify_ros.gate.machine import Now
from gpify_ros.gate.sources import Headers
from gpify_ros.images.messages import decode_message, refuse_named_depth
from gpify_ros.images.parsing import COMPRESSED, RAW, parse_message, prepare_parser
from gpify_ros.images.pixels import BadImageError
from gpify_ros.model.attempt import attempt, bad_image
from gpify_ros.model.devices import is_lost
from gpify_ros.model.model import Model
from gpify_ros.model.result import Result, Status
from gpify_ros.nodes.camera import Camera
from gpify_ros.nodes.clocks import now
from gpify_ros.nodes.declined import DeclinedFrames
from gpify_ros.nodes.frames import image_message
from gpify_ros.nodes.health import Health, Judgement
from gpify_ros.nodes.newest import NewestFrameWorker
from gpify_ros.nodes.overlay import draw_verdict
from gpify_ros.nodes.verdicts import to_message
from gpify_ros.settings import ClassifierSettings
from gpify_ros.times import nanoseconds

_LOG_EVERY_SECONDS = 5.0
_PARTICULARS = re.compile(r"\d+|['\"].*['\"]", re.DOTALL)
_SAVES_A_SECOND = 1.0
_Shown = tuple[np.ndarray, Result, Header]


class Pipeline:
    """Drawing and saving have threads of their own, so that neither delays a verdict."""

    def __init__(
        self,
        node: Node,
        model: Model,
        settings: ClassifierSettings,
        verdicts: Any,
        pictures: Any,
        declined: DeclinedFrames | None,
    ) -> None:
        self._node, self._model, self._declined = node, model, declined
        self._verdicts, self._pictures = verdicts, pictures
        self._quiet_until: dict[tuple[Status, str], float] = {}
        self._kind = COMPRESSED if settings.image_transport == "compressed" else RAW
        prepare_parser(self._kind)
        self._headers = Headers()
        self.device_lost = False
        self.health = Health(model.manifest.evidence)
        self.inference = NewestFrameWorker(self._classify, settings.max_rate)
        self._drawing = NewestFrameWorker(self._draw)
        self._saving = NewestFrameWorker(self._save, _SAVES_A_SECOND)
        self.camera = Camera(node, self._kind, self._take)

    def close(self) -> None:
        self.camera.close()
        for worker in (self.inference, self._drawing, self._saving):
            worker.stop()
        # The executor keeps the subscription, and so this object, until its next wait.
        del self._model

    def _take(self, serialised: bytes, rivals: bool) -> None:
        """Parsing copies no pixels, so a frame that is then dropped costs little."""
        arrival, conflict = now(self._node), "several publishers send on it" * rivals
        image: Any
        try:
            image = parse_message(serialised, self._kind)
        except BadImageError as error:
            image = error
        else:
            stamp, frame_id = nanoseconds(image.header.stamp), image.header.frame_id
            found = self._headers.conflict(arrival.steady, stamp, frame_id, serialised)
            conflict = found or conflict
        self.health.arrived(arrival.steady, self.inference.offer((image, arrival, conflict)))

    def _classify(self, frame: tuple[Any, Now, str]) -> None:
        image, arrival, conflict = frame
        started = self.health.working_since = time.monotonic_ns()
        if isinstance(image, BadImageError):
            header = Header()
            result, rgb, cause = bad_image(self._model, image)
        else:
            stamp = Time(sec=image.header.stamp.sec, nanosec=image.header.stamp.nanosec)
            header = Header(stamp=stamp, frame_id=image.header.frame_id)
            result, rgb, cause = attempt(self._model, partial(self._decode, image), conflict)
        self._verdicts.publish(to_message(result, header))
        self.health.working_since, stamp = None, nanoseconds(header.stamp)
        self.health.judged(Judgement(result, stamp, arrival, started, time.monotonic_ns(), cause))
        if cause:
            self._log_failure(result.status, cause)
        if result.status == Status.INFERENCE_ERROR and is_lost(self._model.device):
            self.device_lost = True
        if rgb is not None and self._pictures.get_subscription_count():
            self._drawing.offer((rgb, result, header))
        if rgb is not None and self._declined and result.class_id >= 0 and not result.accepted:
            self._saving.offer((rgb, result, header))

    def _decode(self, image: Any, enough: int | None) -> np.ndarray:
        refuse_named_depth(image, self.camera.topic)
        return decode_message(image, enough)

    def _log_failure(self, status: Status, cause: str) -> None:
        """Each kind of failure has its own throttle, so that a frequent one hides no other."""
        kind, moment = (status, _PARTICULARS.sub("", cause)[:60]), time.monotonic()
        if moment < self._quiet_until.get(kind, 0):
            return
        self._quiet_until[kind] = moment + _LOG_EVERY_SECONDS
        if status == Status.BAD_IMAGE:
            self._node.get_logger().warning(f"{cause}.")
        else:
            self._node.get_logger().error(f"{cause}.")

    def _draw(self, shown: _Shown) -> None:
        rgb, result, header = shown
        picture = image_message(draw_verdict(rgb, result))
        picture.header = header
        self._pictures.publish(picture)

    def _save(self, shown: _Shown) -> None:
        assert self._declined is not None
        self._declined.save(*shown[:2])
        if problem := self._declined.problem:
            self._node.get_logger().warning(f"{problem}.", throttle_duration_sec=60)
