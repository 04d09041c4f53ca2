"""Records three drives over the demo's ground as ROS 2 bags, with their labels.

python examples/practice_bags.py FOLDER

They are for docs/tutorial.md. It needs the `demo` extra.
"""

import sys
from itertools import groupby
from pathlib import Path

import numpy as np
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from gpify_ros.demo import Step, plan_drive, training_views
from gpify_ros.reports import write_csv

KIND, HZ = "sensor_msgs/msg/Image", 10


def record(folder: Path, drive: list[Step]) -> list[list[object]]:
    """Write the bag, and return a row of labels for each scene."""
    store = get_typestore(Stores.ROS2_HUMBLE)
    with Writer(folder, version=8, storage_plugin=StoragePlugin.MCAP) as writer:
        camera = writer.add_connection("/camera/image_raw", KIND, typestore=store)
        for number, step in enumerate(drive):
            now = 10**18 + number * 10**9 // HZ
            stamp = store.types["builtin_interfaces/msg/Time"](*divmod(now, 10**9))
            header, (height, width, _) = (
                store.types["std_msgs/msg/Header"](stamp, "lens"),
                step.frame.shape,
            )
            image = store.types[KIND](
                header, height, width, "rgb8", 0, 3 * width, np.ravel(step.frame)
            )
            writer.write(camera, now, store.serialize_cdr(image, KIND))
    rows: list[list[object]] = []
    for _, run in groupby(enumerate(drive), lambda pair: pair[1].scene):
        numbers, steps = zip(*run, strict=True)
        label = steps[0].scene if steps[0].known else "unknown"
        rows.append([folder.name, numbers[0] / HZ, (numbers[-1] + 0.5) / HZ, label])
    return rows


def main(folder: Path) -> None:
    views, headings = training_views(), ["bag", "start", "end", "label"]
    folder.mkdir(parents=True)
    rows = record(folder / "monday", views[0::2]) + record(folder / "tuesday", views[1::2])
    write_csv(folder / "labels.csv", [headings, *rows])
    write_csv(folder / "truth.csv", [headings, *record(folder / "wednesday", plan_drive())])
    print(f"Wrote monday, tuesday, wednesday, labels.csv and truth.csv in {folder}.")


if __name__ == "__main__":
    if len(sys.argv) != 2 or Path(sys.argv[1]).exists():
        sys.exit(f"Give a new folder.\n\n{__doc__}")
    main(Path(sys.argv[1]))
