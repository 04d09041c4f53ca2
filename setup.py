"""The pip and uv build. colcon reads CMakeLists.txt and never runs this.

Where it can, it runs that same CMakeLists.txt against ROS wheels, so that the real rosidl
generates the messages. Anywhere else the package installs without them.
"""

import importlib.util
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.build_py import build_py

ROS_WHEELS_EXIST = (sys.platform, platform.machine(), platform.libc_ver()[0]) == (
    "linux",
    "x86_64",
    "glibc",
) and sys.version_info < (3, 15)
BUILD_MESSAGES = (
    ROS_WHEELS_EXIST
    and os.environ.get("GPIFY_MSG") != "0"
    # With a ROS distribution sourced, colcon builds the messages against that one.
    and "ROS_DISTRO" not in os.environ
    and shutil.which(os.environ.get("CXX", "c++").split()[0]) is not None
)
STAGE = Path("build", "rosidl").absolute()


class DistributionWithMessages(Distribution):
    def has_ext_modules(self) -> bool:
        return BUILD_MESSAGES

    def has_data(self) -> bool:
        # An editable wheel takes data files only if this method exists.
        return True


class BuildWithMessages(build_py):
    def run(self) -> None:
        super().run()
        if not BUILD_MESSAGES:
            return
        try:
            generate_messages()
        except (ImportError, OSError, subprocess.CalledProcessError) as error:
            self.warn(f"installing without the ROS messages, which did not build: {error}")
            return
        (generated,) = STAGE.glob("lib/python*/*-packages/gpify_ros")
        package = Path("." if self.editable_mode else self.build_lib, "gpify_ros")
        for source in (*generated.glob("*.so"), *generated.glob("msg/*.py")):
            target = package / source.relative_to(generated)
            target.parent.mkdir(exist_ok=True)
            target.unlink(missing_ok=True)  # A running process may have it mapped.
            shutil.copy(source, target)
        # The ROS wheels look for libraries and packages under the environment's own prefix.
        for pattern in ("lib/*.so", "lib/gpify_ros/*", "share/**/*"):
            for source in filter(Path.is_file, STAGE.glob(pattern)):
                folder = str(source.parent.relative_to(STAGE))
                self.distribution.data_files.append((folder, [os.path.relpath(source)]))


def generate_messages() -> None:
    wheel = importlib.util.find_spec("std_msgs")
    if wheel is None or wheel.origin is None:
        raise ImportError("the ROS wheels are not in the build environment")
    prefix = str(Path(wheel.origin).parents[4])
    environment = os.environ | {"AMENT_PREFIX_PATH": prefix, "CMAKE_PREFIX_PATH": prefix}
    options = [
        "-GNinja",
        "-DBUILD_TESTING=OFF",
        "-DCMAKE_BUILD_TYPE=Release",
        f"-DCMAKE_INSTALL_PREFIX={STAGE}",
        f"-DPython3_EXECUTABLE={sys.executable}",
    ]
    shutil.rmtree(STAGE, ignore_errors=True)
    with tempfile.TemporaryDirectory() as work:
        for step in (["-S.", f"-B{work}", *options], ["--build", work], ["--install", work]):
            subprocess.run(["cmake", *step], env=environment, check=True)


def message_build_requirements() -> list[str]:
    lines = Path("requirements-rosidl.txt").read_text().splitlines()
    return [line for line in lines if line and not line.startswith("#")]


setup(
    distclass=DistributionWithMessages,
    cmdclass={"build_py": BuildWithMessages},
    setup_requires=message_build_requirements() if BUILD_MESSAGES else [],
    data_files=[("share/doc/gpify_ros", ["LICENSE"])],
)
