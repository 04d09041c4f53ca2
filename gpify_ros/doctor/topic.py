"""Checks a camera topic from a short sample of it."""

from collections.abc import Iterator

import numpy as np

from gpify_ros.doctor.finding import Finding
from gpify_ros.gate.stamps import clock_offset, stamp_fault
from gpify_ros.nodes.sampling import Sample
from gpify_ros.settings import GateSettings
from gpify_ros.times import SECOND

# Fast DDS's default shared-memory segment.
LARGE_BYTES = 512 * 1024
MAX_LOST = 0.1
_PROFILE = "Make the camera's QoS reliable, or start it with config/fastdds.xml (see docs/node.md)"


def check_topic(sample: Sample) -> Iterator[Finding]:
    if not sample.publishers:
        text = f"nothing publishes images on {sample.topic}. Image topics: {sample.others}"
        way_out = "Start the camera, and check the topic, ROS_DOMAIN_ID and RMW_IMPLEMENTATION"
        yield Finding("problem", "publishers", text, way_out)
        return
    text = f"{', '.join(sample.publishers)} on {sample.topic}"
    if len(sample.publishers) > 1:
        yield Finding("warning", "publishers", text, "Give each camera its own topic and node")
    else:
        yield Finding("ok", "publishers", text)
    if sample.reliable or sample.frame_bytes < LARGE_BYTES:
        yield Finding("ok", "QoS", "reliable" if sample.reliable else "best effort")
    else:
        text = f"best effort, which can lose most frames of {sample.frame_bytes / 1e6:.1f} MB"
        yield Finding("warning", "QoS", text, _PROFILE)
    if not sample.arrivals:
        way_out = f"Check that the camera is streaming, or listen for more --seconds. {_PROFILE}"
        yield Finding("problem", "rate", f"no frame came in {sample.seconds:g} s", way_out)
        return
    if sample.bad_image:
        way_out = "Use a colour or mono topic, in an encoding that docs/node.md lists"
        yield Finding("problem", "encoding", sample.bad_image, way_out)
    else:
        yield Finding("ok", "encoding", sample.encoding)
    yield _rate(sample)
    yield from _lost_frames(sample)
    arrivals = [arrival.ros for arrival in sample.arrivals]
    if fault := stamp_fault(sample.stamps, arrivals):
        yield Finding("problem", "clock", *fault)
    else:
        offset = 1000 * clock_offset(sample.stamps, arrivals)
        yield Finding("ok", "clock", f"frames arrive {offset:.0f} ms after their stamps")


def _rate(sample: Sample) -> Finding:
    gaps = np.diff([arrival.steady for arrival in sample.arrivals]) / SECOND
    longest = gaps.max() if len(gaps) else sample.seconds
    text = (
        f"{1 / (gaps.mean() if len(gaps) else longest):.1f} Hz, with gaps of up to {longest:.2f} s"
    )
    if longest < GateSettings().timeout / 2:
        return Finding("ok", "rate", text)
    way_out = f"Raise the camera's rate, or the gate's timeout to about {2 * longest:.1f} s"
    return Finding("warning", "rate", text, way_out)


def _lost_frames(sample: Sample) -> Iterator[Finding]:
    """Counted from the gaps between stamps, so it includes what the driver itself drops."""
    gaps = np.diff(sample.stamps)
    if len(gaps := gaps[gaps > 0]) < 4:
        return
    periods = gaps / np.sort(gaps)[len(gaps) // 5]
    lost = (np.round(periods) - 1)[periods > 1.75].sum()
    share = lost / (lost + len(gaps))
    text = f"about {share:.0%}"
    if share > MAX_LOST:
        yield Finding("warning", "lost frames", text, f"{_PROFILE}. Or send smaller frames")
    else:
        yield Finding("ok", "lost frames", text)
