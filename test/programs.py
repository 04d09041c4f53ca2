"""Finds and runs the installed programs, as a user would."""

import csv
import os
import subprocess
import sys
from pathlib import Path

COLCON_INSTALL = os.environ.get("GPIFY_COLCON_INSTALL")
FOLDER = Path(COLCON_INSTALL, "lib", "gpify_ros") if COLCON_INSTALL else Path(sys.executable).parent
GPIFY, NODE, GATE = FOLDER / "gpify", FOLDER / "gpify-node", FOLDER / "gpify-gate"


def gpify(*arguments, **options):
    command = [GPIFY, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def table(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
