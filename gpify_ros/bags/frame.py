"""One recorded camera message."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import zstandard

from gpify_ros.bags.storage import Topic
from gpify_ros.images.messages import decode_message, refuse_named_depth
from gpify_ros.images.parsing import parse_message
from gpify_ros.images.pixels import BadImageError
from gpify_ros.times import nanoseconds

MAX_MESSAGE_BYTES = 2**30


@dataclass
class Frame:
    """It is parsed only when asked, so a frame that is dropped costs little."""

    received: int
    payload: bytes
    topic: Topic

    @cached_property
    def _message(self) -> Any:
        """None if it cannot be parsed."""
        ros1 = self.topic.encoding == "ros1"
        try:
            return parse_message(self.payload if ros1 else self._unpacked(), self.topic.kind, ros1)
        except (BadImageError, zstandard.ZstdError):
            return None

    def _unpacked(self) -> bytes:
        """A bag may compress each message. CDR starts with a zero byte, and zstd does not."""
        if not self.payload.startswith(zstandard.FRAME_HEADER):
            return self.payload
        if zstandard.frame_content_size(self.payload) > MAX_MESSAGE_BYTES:
            raise BadImageError("the message is over the limit of 1 GiB")
        return zstandard.decompress(self.payload, MAX_MESSAGE_BYTES)

    @property
    def stamp(self) -> int:
        return nanoseconds(self._message.header.stamp) if self._message else 0

    @property
    def frame_id(self) -> str:
        return str(self._message.header.frame_id) if self._message else ""

    def picture(self, enough: int | None = None) -> np.ndarray:
        if self._message is None:
            raise BadImageError("the message cannot be deserialised")
        refuse_named_depth(self._message, self.topic.name)
        return decode_message(self._message, enough)
