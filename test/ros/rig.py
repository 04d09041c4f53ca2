"""A camera and a listener in the test's process, and the real nodes in others."""

import os
import signal
import subprocess
import time
from itertools import count

import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from programs import GATE, NODE
from rcl_interfaces.srv import SetParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter

from gpify_ros.demo import private_namespace
from gpify_ros.msg import ClassificationConfidence, GateState

PATIENCE_SECONDS = 120


def add_sensor_noise(image, frame, seed):
    """No two frames from a real camera are the same. The test models know only noiseless ones."""
    noisy = frame.copy()
    top, left = np.random.default_rng(seed).integers(0, np.subtract(frame.shape[:2], 4))
    noisy[top : top + 4, left : left + 4] ^= 4
    np.frombuffer(image.data, np.uint8)[:] = noisy.ravel()


class Rig:
    def __init__(self, folder):
        self.namespace = private_namespace()
        self.node = rclpy.create_node("rig", namespace=self.namespace)
        self.verdicts = self.listen(ClassificationConfidence, "classification")
        self.states = self.listen(GateState, "gate/state")
        self._diagnostics = self.listen(DiagnosticArray, "/diagnostics")
        self._processes, self._hosted = [], []
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self.node)
        self._log = folder / "nodes.log"
        self._log.touch()
        self._stamps = count(1)

    @property
    def log(self):
        return self._log.read_text()

    @property
    def process(self):
        return self._processes[-1]

    def listen(self, kind, topic, qos=1000):
        heard = []
        self.node.create_subscription(kind, topic, heard.append, qos)
        return heard

    def run(self, command, **options):
        with self._log.open("a") as log:
            process = subprocess.Popen(
                command, stdout=log, stderr=log, start_new_session=True, **options
            )
        self._processes.append(process)
        return process

    def start(self, *arguments, program=(NODE,), **parameters):
        settings = [
            word for name, value in parameters.items() for word in ("-p", f"{name}:={value}")
        ]
        namespace = ("-r", f"__ns:={self.namespace}")
        return self.run([*program, "--ros-args", *namespace, *settings, *arguments])

    def start_gate(self, *arguments, **parameters):
        return self.start(*arguments, program=(GATE,), **parameters)

    def host(self, *arguments, namespace="", **parameters):
        """A classifier in this process, where a test can reach inside it."""
        from gpify_ros.nodes.classifier import Classifier

        node = Classifier(
            namespace=self.namespace + namespace,
            cli_args=["--ros-args", *arguments],
            parameter_overrides=[Parameter(k, value=v) for k, v in parameters.items()],
        )
        self._hosted.append(node)
        node.start()
        self._executor.add_node(node)
        return node

    def end(self, process, how=signal.SIGKILL):
        self._processes.remove(process)
        process.send_signal(how)
        return process.wait(PATIENCE_SECONDS)

    def expect_end(self, process):
        self._processes.remove(process)
        self.wait(lambda: process.poll() is not None)

    def wait(self, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            assert all(process.poll() is None for process in self._processes), self.log
            assert time.monotonic() < deadline, self.log
            self._executor.spin_once(timeout_sec=0.02)

    def more(self, heard, number=1):
        """Wait for that many further messages, and return them."""
        start = len(heard)
        self.wait(lambda: len(heard) >= start + number)
        return heard[start:]

    def diagnosis(self, text=""):
        """The first status from now on whose message holds the text, and its values."""
        self._diagnostics.clear()

        def found():
            statuses = [status for each in self._diagnostics for status in each.status]
            return [s for s in statuses if s.name.startswith(self.namespace) and text in s.message]

        self.wait(found)
        return found()[0], {pair.key: pair.value for pair in found()[0].values}

    def stamped(self, image):
        image.header.frame_id = "lens"
        image.header.stamp.sec = next(self._stamps)
        return image

    def answered(self, image):
        return self.verdicts and self.verdicts[-1].header == image.header

    def connect(self, camera, image, also=lambda: True):
        """Publish until a verdict comes back, as a camera would while the node starts."""
        timer = self.node.create_timer(0.2, lambda: camera.publish(self.stamped(image)))
        self.more(self.verdicts)
        self.wait(also)
        self.node.destroy_timer(timer)

    def judge(self, camera, image):
        camera.publish(self.stamped(image))
        self.wait(lambda: self.answered(image))
        return self.verdicts[-1]

    def call(self, service_type, name, node="gpify", **request):
        client = self.node.create_client(service_type, f"{node}/{name}")
        self.wait(client.service_is_ready)
        future = client.call_async(service_type.Request(**request))
        self.wait(future.done)
        return future.result()

    def set(self, name, value, node="gpify"):
        parameters = [Parameter(name, value=value).to_parameter_msg()]
        return self.call(SetParameters, "set_parameters", node, parameters=parameters).results[0]

    def close(self):
        for node in self._hosted:
            node.release()
            node.destroy_node()
        running = [process for process in self._processes if process.poll() is None]
        for process in running:
            os.killpg(process.pid, signal.SIGCONT)
            os.killpg(process.pid, signal.SIGINT)
        try:
            for process in running:
                process.wait(30)
        finally:
            for process in running:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
            self.node.destroy_node()
