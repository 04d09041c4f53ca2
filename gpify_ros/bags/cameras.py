"""Chooses a bag's camera topic."""

from contextlib import suppress

from gpify_ros.bags.bag import Bag
from gpify_ros.errors import InputError
from gpify_ros.images.parsing import IMAGE_KINDS
from gpify_ros.images.pixels import BadImageError, DepthImageError

_LISTED = 30


def choose_camera(bag: Bag, wanted: str | None) -> str:
    """The wanted topic, or else the only one that is a camera. Depth is not."""
    images = [
        name for name, topic in bag.topics.items() if topic.kind in IMAGE_KINDS and topic.count
    ]
    if not images:
        topics = [f"{name} ({topic.kind})" for name, topic in bag.topics.items() if topic.count]
        raise InputError(f"{bag.path} has no camera frames. Its topics: {_listed(topics)}")
    if wanted is None:
        # The node's own overlay is an image topic too.
        candidates = [name for name in images if not name.endswith("classification/image")]
    else:
        spellings = [wanted.strip("/") + end for end in ("", "/compressed")]
        candidates = [name for s in spellings for name in images if name.strip("/") == s][:1]
    if not candidates:
        raise InputError(
            f"{bag.path} has no frames on {wanted or 'a camera topic'}: "
            f"give --topic one of {_listed(images)}"
        )
    refusals = {name: _refusal(bag, name) for name in candidates}
    cameras = [name for name, refusal in refusals.items() if not refusal]
    if not cameras:
        raise InputError(f"{bag.path}: {candidates[0]}: {refusals[candidates[0]]}")
    if len(cameras) > 1:
        raise InputError(f"{bag.path} has several cameras: give --topic one of {_listed(cameras)}")
    return cameras[0]


def _refusal(bag: Bag, topic: str) -> str:
    if (encoding := bag.topics[topic].encoding) not in ("cdr", "ros1"):
        return f"its messages are {encoding!r}: record them as cdr"
    first = next(bag.frames(topic), None)
    if first is None:
        return "no frame can be read: record it again"
    with suppress(BadImageError):
        try:
            first.picture()
        except DepthImageError as error:
            return str(error)
    return ""


def _listed(names: list[str]) -> str:
    more = f", and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(sorted(names)[:_LISTED]) + more
