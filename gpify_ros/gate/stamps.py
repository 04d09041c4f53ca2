"""What a camera's stamps say about its clock."""

from collections.abc import Sequence
from statistics import median

from gpify_ros.settings import GateSettings
from gpify_ros.times import SECOND


def clock_offset(stamps: Sequence[int], arrivals: Sequence[int]) -> float:
    """How many seconds after its stamp a frame typically arrives, transport included."""
    return median(a - stamp for stamp, a in zip(stamps, arrivals, strict=True)) / SECOND


def stamp_fault(
    stamps: Sequence[int], arrivals: Sequence[int], gate: GateSettings | None = None
) -> tuple[str, str] | None:
    """What would keep a gate locked, by default one with the default settings, and the fix."""
    gate = gate or GateSettings()
    if not any(stamps):
        return (
            "The camera's stamps are zero",
            "Stamp the frames, or set the gate's use_receipt_time",
        )
    if len(stamps) > 2 and len(set(stamps[-3:])) == 1:
        return "The camera repeats one stamp", "It seems frozen: restart its driver"
    offset = clock_offset(stamps, arrivals)
    if -gate.future_tolerance <= offset <= gate.timeout:
        return None
    side = "behind" if offset > 0 else "ahead of"
    return (
        f"Clock offset: the camera's stamps are {abs(offset):.2f} s {side} their arrival",
        "Sync the clocks with chrony, and check use_sim_time. A real delay needs a longer timeout "
        "in the gate, and a camera with no usable clock needs use_receipt_time",
    )
