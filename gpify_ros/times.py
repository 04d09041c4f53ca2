"""Times are whole nanoseconds. These convert ROS's stamps, from rclpy or from a bag."""

from typing import Any

SECOND = 10**9


# rclpy's own Time refuses a negative stamp, which a faulty camera can send.
def nanoseconds(stamp: Any) -> int:
    return int(stamp.sec * SECOND + stamp.nanosec)


def stamp_fields(time: int) -> dict[str, int]:
    seconds, rest = divmod(time, SECOND)
    return {"sec": min(seconds, 2**31 - 1), "nanosec": rest}
