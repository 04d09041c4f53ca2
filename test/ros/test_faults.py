"""Camera, classifier and gate as real processes, under each fault that a robot meets.

The checks rest on the stamps in the gate's own messages, so a busy computer cannot fail them.
"""

import signal
import time

import numpy as np
import pytest
from rig import add_sensor_noise
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Image

from gpify_ros.gate.stamps import nanoseconds
from gpify_ros.msg import GateState
from gpify_ros.nodes.conversions import image_message, to_stamp

TIMEOUT = 1.0
# While a fault lasts, the gate must stay locked for this many of its messages.
HELD = 15


class Scene:
    def __init__(self, rig, frame):
        self.rig, self.image, self.garbage = rig, image_message(frame), None
        self.frame, self.crop_before = frame, None
        self.streaming, self.frozen, self.stalled_at, self.looped = True, False, None, 0
        self.good, self.still, self._shots = set(), False, 0
        self._camera = rig.node.create_publisher(Image, "image", 4)
        rig.node.create_timer(0.1, self._shoot)

    def time(self):
        return self.stalled_at or time.time_ns() - self.looped

    def publish_clock(self):
        clock = self.rig.node.create_publisher(Clock, "/clock", 1)
        self.rig.node.create_timer(0.02, lambda: clock.publish(Clock(clock=to_stamp(self.time()))))

    def _shoot(self):
        image = self.garbage or self.image
        image.header.frame_id = "lens"
        if not (self.frozen or self.still):
            self._shots += 1
            add_sensor_noise(self.image, self.frame, self._shots)
        if not self.frozen:
            image.header.stamp = to_stamp(self.time())
        if self.crop_before:
            self.crop_before.header = image.header
            self._camera.publish(self.crop_before)
        if self.streaming:
            self._camera.publish(image)
        if self.streaming and image is self.image:
            self.good.add(nanoseconds(image.header.stamp))

    def until(self, *reasons):
        start, states = len(self.rig.states), self.rig.states
        self.rig.wait(lambda: any(state.reason in reasons for state in states[start:]))

    def suffer(self, name, value, reason):
        self.until(GateState.OPEN)
        before = getattr(self, name)
        setattr(self, name, value)
        self.stays_locked(reason)
        setattr(self, name, before)
        self.until(GateState.OPEN)

    def stays_locked(self, *reasons):
        self.until(*reasons)
        assert not any(state.open for state in self.rig.more(self.rig.states, HELD))

    def check_every_opening(self):
        """No open message is later than the timeout, so the next heartbeat is the latest lock."""
        for state in filter(lambda state: state.open, self.rig.states):
            assert nanoseconds(state.image_stamp) in self.good
            assert nanoseconds(state.header.stamp) - nanoseconds(state.image_stamp) <= TIMEOUT * 1e9
            assert state.label == "brick"


@pytest.fixture
def scene(rig, drive, ground_model):
    return Scene(rig, next(s.frame for s in drive[:8] if ground_model(s.frame).accepted))


def test_faults_of_the_classifier_and_the_camera(rig, scene, ground_folder):
    rig.start_gate(timeout=TIMEOUT)
    classifier = rig.start(model=ground_folder)

    scene.until(GateState.OPEN)
    rig.end(classifier, signal.SIGKILL)
    scene.stays_locked(GateState.SILENCE)
    classifier = rig.start(model=ground_folder)

    scene.until(GateState.OPEN)
    classifier.send_signal(signal.SIGSTOP)
    scene.stays_locked(GateState.SILENCE)
    classifier.send_signal(signal.SIGCONT)

    scene.suffer("streaming", False, GateState.SILENCE)
    scene.suffer("frozen", True, GateState.REPEATED_STAMP)
    scene.suffer("still", True, GateState.REPEATED_IMAGE)
    assert "set allow_repeated_images to true" in rig.log
    garbage = Image(height=480, width=640, encoding="rgb8", step=1920, data=bytes(1000))
    scene.suffer("garbage", garbage, GateState.NO_RESULT)
    scene.suffer("garbage", image_message(np.zeros((48, 64, 3), np.uint8)), GateState.DECLINED)
    assert "Locked by DECLINED as BLANK" in rig.log
    scene.suffer("looped", 60 * 10**9, GateState.OLD_STAMP)
    scene.suffer("looped", -60 * 10**9, GateState.FUTURE_STAMP)
    scene.check_every_opening()


def test_simulated_time_that_starts_late_loops_and_stalls(rig, scene, ground_folder):
    rig.start_gate(timeout=TIMEOUT, use_sim_time="true")
    rig.start(model=ground_folder, use_sim_time="true")
    rig.more(rig.verdicts)
    scene.stays_locked(GateState.CLOCK_STALLED)
    scene.publish_clock()
    for _ in range(2):
        scene.until(GateState.OPEN)
        scene.looped += 60 * 10**9
        scene.until(GateState.TIME_JUMP)
    scene.until(GateState.OPEN)
    scene.stalled_at, scene.streaming = scene.time(), False
    scene.stays_locked(GateState.CLOCK_STALLED)
    scene.stalled_at, scene.streaming = None, True
    scene.until(GateState.OPEN)
    scene.check_every_opening()


def test_a_second_camera_or_crops_on_the_image_topic_lock_it(rig, scene, drive, ground_folder):
    rig.start_gate(timeout=TIMEOUT)
    rig.start(model=ground_folder, max_rate=4.0)
    scene.until(GateState.OPEN)
    twin, cat = rig.node.create_publisher(Image, "image", 1), image_message(drive[10].frame)
    assert all(state.open for state in rig.more(rig.states, HELD)), "An idle one is no camera."

    def shoot():
        cat.header.stamp, cat.header.frame_id = to_stamp(scene.time()), "lens"
        twin.publish(cat)

    timer = rig.node.create_timer(0.33, shoot)
    scene.stays_locked(GateState.CONFLICT)
    assert "several publishers send on it" in rig.log
    timer.cancel()
    rig.node.destroy_publisher(twin)

    scene.until(GateState.OPEN)
    scene.crop_before = cat
    scene.stays_locked(GateState.CONFLICT)
    assert "different pictures share one stamp" in rig.diagnosis("Conflict")[0].message
