"""Records frames as ROS 2 and ROS 1 bags, through rosbags' own writers."""

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

START = 1_700_000_000 * 10**9
IMAGE = "sensor_msgs/msg/Image"
PERIOD = 10**8
STORES = {1: get_typestore(Stores.ROS1_NOETIC), 2: get_typestore(Stores.ROS2_JAZZY)}


def image_bytes(rgb, stamp, ros=2, frame_id="lens"):
    """Pixels of 16 bits go as mono16."""
    store, (height, width) = STORES[ros], rgb.shape[:2]
    encoding, data = "mono16" if rgb.dtype == np.uint16 else "rgb8", np.ravel(rgb).view(np.uint8)
    time = store.types["builtin_interfaces/msg/Time"](*divmod(stamp, 10**9))
    header = store.types["std_msgs/msg/Header"](*[0] * (ros == 1), time, frame_id)
    image = store.types[IMAGE](header, height, width, encoding, 0, len(data) // height, data)
    return (store.serialize_ros1 if ros == 1 else store.serialize_cdr)(image, IMAGE)


def record(
    path,
    frames,
    *,
    storage="mcap",
    compression=None,
    start=START,
    times=None,
    topic="/camera",
    frame_ids=("lens",),
):
    """A frame every 0.1 s, unless `times` says otherwise, stamped 10 ms before it is received."""
    ros = 1 if storage == "ros1" else 2
    if ros == 1:
        writer = rosbag1.Writer(path)
        writer.chunk_threshold = 2**16
        if compression:
            writer.set_compression(writer.CompressionFormat[compression.upper()])
    else:
        writer = rosbag2.Writer(
            path, version=8, storage_plugin=rosbag2.StoragePlugin[storage.upper()]
        )
        if compression:
            mode = rosbag2.CompressionMode[compression.upper()]
            writer.set_compression(mode, rosbag2.CompressionFormat.ZSTD)
    with writer:
        connection = writer.add_connection(topic, IMAGE, typestore=STORES[ros])
        for index, rgb in enumerate(frames):
            time = times[index] if times else start + index * PERIOD
            writer.write(
                connection,
                time,
                image_bytes(rgb, time - 10**7, ros, frame_ids[index % len(frame_ids)]),
            )
    return path
