"""What an active classifier does with each frame, from the subscription to the verdict."""

import re
import threading
import time
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from builtin_interfaces.msg import Time
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from std_msgs.msg import Header

from gpify_ros.decision import Result, Status
from gpify_ros.errors import BadImageError
from gpify_ros.gate.stamps import Headers, Publishers, nanoseconds
from gpify_ros.gate.state_machine import Now
from gpify_ros.images.decode import COMPRESSED, RAW, parse_message, prepare_parser
from gpify_ros.model.model import Model
from gpify_ros.nodes.conversions import (
    IMAGE_TYPES,
    image_message,
    matching_reliability,
    now,
    published_images,
    steady_timer,
    to_message,
    with_sequence,
)
from gpify_ros.nodes.diagnostics import FrameRecord, Health
from gpify_ros.nodes.overlay import DeclinedFrames, draw_verdict
from gpify_ros.runtimes.devices import is_lost
from gpify_ros.settings import ClassifierSettings

_POLL_SECONDS = 0.25
_PATIENCE_SECONDS = 3.0
# Frames are taken at once. The queue is there so that none of a burst goes unnoticed.
_QUEUE = 4

Frame = TypeVar("Frame")

_LOG_EVERY_SECONDS = 5.0
_PARTICULARS = re.compile(r"\d+|['\"].*['\"]", re.DOTALL)
_SAVES_A_SECOND = 1.0
_Shown = tuple[np.ndarray, Result, Header]


class Camera:
    """Hands each frame on still serialised, and says whether several publishers are sending."""

    def __init__(self, node: Node, kind: str, on_frame: Callable[[bytes, bool], None]) -> None:
        compressed = kind == COMPRESSED
        # Remapping `image` does not remap `image/compressed`, so the suffix comes afterwards.
        self.topic = node.resolve_topic_name("image") + ("/compressed" if compressed else "")
        self._kind = kind
        self._name = self.topic if compressed else "image"  # A name must be remapped only once.
        self._node = node
        self._on_frame, self._publishers = on_frame, Publishers()
        self._warn_at: float | None = time.monotonic() + _PATIENCE_SECONDS
        self._subscribe(ReliabilityPolicy.RELIABLE)
        self._follow_publishers()
        self._timer = steady_timer(node, _POLL_SECONDS, self._follow_publishers)

    def close(self) -> None:
        self._node.destroy_timer(self._timer)
        self._node.destroy_subscription(self._subscription)

    def _subscribe(self, reliability: Any) -> None:
        self._reliability = reliability
        qos = QoSProfile(depth=_QUEUE, reliability=reliability)
        self._subscription = self._node.create_subscription(
            IMAGE_TYPES[self._kind], self._name, with_sequence(self._take), qos, raw=True
        )

    def _take(self, serialised: bytes, sequence: int | None) -> None:
        listed = self._node.count_publishers(self.topic)
        self._on_frame(serialised, self._publishers.rivals(time.monotonic_ns(), listed, sequence))

    def _follow_publishers(self) -> None:
        publishers = [
            publisher
            for publisher in self._node.get_publishers_info_by_topic(self.topic)
            if publisher.topic_type == self._kind
        ]
        if not publishers:
            self._warn_of_silence()
            return
        self._warn_at = time.monotonic() + _PATIENCE_SECONDS
        if (wanted := matching_reliability(publishers)) != self._reliability:
            self._node.destroy_subscription(self._subscription)
            self._subscribe(wanted)
            self._node.get_logger().info(f"Now matching the camera's QoS: {wanted.short_key}.")

    def _warn_of_silence(self) -> None:
        if self._warn_at is None or time.monotonic() < self._warn_at:
            return
        self._warn_at = None
        name = IMAGE_TYPES[self._kind].__name__
        self._node.get_logger().warning(
            f"Nothing publishes {name} on {self.topic}: check image and "
            f"image_transport. Image topics: {published_images(self._node)}."
        )


class NewestFrameWorker(Generic[Frame]):
    """A frame that is still waiting when the next one comes is dropped, so results never lag."""

    def __init__(self, work: Callable[[Frame], None], max_rate: float = 0) -> None:
        self._work = work
        self._max_rate = max_rate
        self._waiting: Frame | None = None
        self._stopping = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def offer(self, frame: Frame) -> bool:
        """Return whether it pushed out a waiting frame."""
        with self._changed:
            dropped, self._waiting = self._waiting is not None, frame
            self._changed.notify()
        return dropped

    def limit(self, max_rate: float) -> None:
        """Start at most this many frames a second. 0 is no limit."""
        with self._changed:
            self._max_rate = max_rate
            self._changed.notify()

    def stop(self) -> None:
        """Return once the frame in hand is finished."""
        with self._changed:
            self._stopping = True
            self._changed.notify()
        self._thread.join()

    def _run(self) -> None:
        started = -float("inf")
        while (frame := self._next(started)) is not None:
            started = time.monotonic()
            self._work(frame)

    def _next(self, last_start: float) -> Frame | None:
        with self._changed:
            while not self._stopping:
                rest = last_start + 1 / self._max_rate - time.monotonic() if self._max_rate else 0
                if self._waiting is not None and rest <= 0:
                    frame, self._waiting = self._waiting, None
                    return frame
                self._changed.wait(None if self._waiting is None else min(rest, 60))
        return None


class _Arrived(NamedTuple):
    image: Any
    """None if the message cannot be parsed."""
    header: Header
    arrival: Now
    conflict: str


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
        try:
            image = parse_message(serialised, self._kind)
        except BadImageError:
            image, header = None, Header()
        else:
            stamp = Time(sec=image.header.stamp.sec, nanosec=image.header.stamp.nanosec)
            header = Header(stamp=stamp, frame_id=image.header.frame_id)
            given = arrival.steady, nanoseconds(stamp), header.frame_id, serialised
            conflict = self._headers.conflict(*given) or conflict
        dropped_another = self.inference.offer(_Arrived(image, header, arrival, conflict))
        self.health.arrived(arrival.steady, dropped_another)

    def _classify(self, frame: _Arrived) -> None:
        image, header, arrival, conflict = frame
        started = self.health.working_since = time.monotonic_ns()
        result, rgb, cause = self._model.predict_message(image, self.camera.topic, conflict)
        self._verdicts.publish(to_message(result, header))
        self.health.working_since, stamp = None, nanoseconds(header.stamp)
        self.health.record(FrameRecord(result, stamp, arrival, started, time.monotonic_ns(), cause))
        if cause:
            self._log_failure(result.status, cause)
        if result.status == Status.INFERENCE_ERROR and is_lost(self._model.device):
            self.device_lost = True
        if rgb is not None and self._pictures.get_subscription_count():
            self._drawing.offer((rgb, result, header))
        if rgb is not None and self._declined and result.class_id >= 0 and not result.accepted:
            self._saving.offer((rgb, result, header))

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
