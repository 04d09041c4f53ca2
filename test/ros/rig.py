"""A camera and a listener in the test's process, and the real node in another."""

import os
import signal
import subprocess
import time
from itertools import count

import rclpy
from programs import NODE
from sensor_msgs.msg import Image

from gpify_ros.msg import ClassificationConfidence
from gpify_ros.nodes.isolation import private_namespace

PATIENCE_SECONDS = 120


class Rig:
    def __init__(self, folder):
        self.namespace = private_namespace()
        self.node = rclpy.create_node("rig", namespace=self.namespace)
        self.verdicts = []
        self.process = None
        self._log = folder / "node.log"
        self._log.touch()
        self._stamps = count(1)
        self.node.create_subscription(
            ClassificationConfidence, "classification", self.verdicts.append, 1000
        )

    @property
    def log(self):
        return self._log.read_text()

    def run(self, command):
        with self._log.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)

    def start(self, *arguments, **parameters):
        settings = [
            word for name, value in parameters.items() for word in ("-p", f"{name}:={value}")
        ]
        self.run([NODE, "--ros-args", "-r", f"__ns:={self.namespace}", *settings, *arguments])

    def wait(self, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            assert not self.process or self.process.poll() is None, self.log
            assert time.monotonic() < deadline, self.log
            rclpy.spin_once(self.node, timeout_sec=0.02)

    def stamped(self, image):
        image.header.frame_id = "lens"
        image.header.stamp.sec = next(self._stamps)
        return image

    def answered(self, image):
        return self.verdicts and self.verdicts[-1].header == image.header

    def connect(self, camera, image):
        """Publish until a verdict comes back, as a camera would while the node starts."""
        timer = self.node.create_timer(0.2, lambda: camera.publish(self.stamped(image)))
        self.verdicts.clear()
        self.wait(lambda: self.verdicts)
        self.node.destroy_timer(timer)

    def judge(self, camera, image):
        camera.publish(self.stamped(image))
        self.wait(lambda: self.answered(image))
        return self.verdicts[-1]

    def call(self, service_type, name, **request):
        client = self.node.create_client(service_type, f"gpify/{name}")
        self.wait(client.service_is_ready)
        future = client.call_async(service_type.Request(**request))
        self.wait(future.done)
        return future.result()

    def close(self):
        if self.process and self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGINT)
            try:
                self.process.wait(30)
            except subprocess.TimeoutExpired:
                os.killpg(self.process.pid, signal.SIGKILL)
                raise
        self.node.destroy_node()


def image_message(pixels, encoding="rgb8"):
    height, width, channels = pixels.shape
    image = Image(height=height, width=width, encoding=encoding, step=width * channels)
    image.data.frombytes(pixels.tobytes())
    return image
