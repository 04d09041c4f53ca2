"""Decodes a JPEG, and refuses one that lost data.

libjpeg paints what is missing grey and only warns. Pillow drops its warnings, and simplejpeg raises
the first. That one may be harmless, as with the stray bytes that many USB cameras send, and then
hides the rest. So if such a JPEG has grey in it, it is decoded again with filler after each stretch
of coded data: the picture changes only if the decoder ran out.

Markers are as in ITU-T T.81, annex B.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import shake_128
from io import BytesIO
from math import ceil

import numpy as np
import simplejpeg
from PIL import Image

from gpify_ros.errors import BadImageError

_SOI, _EOI = b"\xff\xd8", b"\xff\xd9"
_DHT, _SOS, _DRI, _APP2 = 0xC4, 0xDA, 0xDD, 0xE2
_SEQUENTIAL, _PROGRESSIVE, _ARITHMETIC = (0xC0, 0xC1), (0xC2, 0xCA), (0xC9, 0xCA, 0xCB)
_FRAMES = (*_SEQUENTIAL, 0xC2, 0xC3, *_ARITHMETIC)
_MARKER, _RESTART = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]"), re.compile(rb"\xff([\xd0-\xd7])")
_JFIF_VERSION = re.compile(rb"\A(\xff\xe0..JFIF\0).", re.DOTALL)
# libjpeg's words, from jerror.h.
_DAMAGE = re.compile(r"premature end|bad \w+ code|instead of RST|progression sequence", re.I)
_HARMLESS = re.compile(r"extraneous bytes|Invalid SOS parameters")
_STRAY = re.compile(r"(\d+) extraneous bytes")
_MAX_STRAY_BYTES = 128
# Random bits end a block every dozen bytes or so, so this outlasts a coded unit. It has no marker.
_FILLER = shake_128().digest(192).replace(b"\xff", b"")
_ZEROS = bytes(64)


@dataclass(frozen=True)
class _Scan:
    header: bytes
    """Its own segment, and all that came since the last scan."""
    data: bytes
    restarts: int
    """How many restart markers the data should hold."""
    arithmetic: bool

    def with_filler(self) -> bytes:
        parts = _RESTART.split(self.data)
        numbers = [marker[0] % 8 for marker in parts[1::2]]
        if numbers[: self.restarts] != [count % 8 for count in range(self.restarts)]:
            raise _damaged("restart markers are missing")
        if not self.arithmetic:  # An arithmetic decoder reads past the end of whole data too.
            parts[::2] = [part.rstrip(b"\xff") + _FILLER for part in parts[::2]]
        return self.header + b"\xff".join([parts[0], *map(bytes.__add__, parts[1::2], parts[2::2])])


def decode_jpeg(data: bytes, full: tuple[int, int], scale: int, cmyk: bool) -> np.ndarray:
    """RGB, the same as Pillow's. `full` is the width and height, and `scale` divides them."""
    scans = list(_scans(data))
    stream = b"".join([_SOI, *(part for s in scans for part in (s.header, s.data)), _EOI])
    size = ceil(full[0] / scale), ceil(full[1] / scale)
    pixels, warning = _by_simplejpeg(stream, size, cmyk)
    if _DAMAGE.search(warning):
        raise _damaged(warning)
    if warning and len(scans) > 1:
        _check_stray_bytes(scans, warning)
        if scale > 1:  # A reduced picture would not show a loss in the finer scans.
            decode_jpeg(data, full, 1, cmyk)
    if warning:
        filled = b"".join([_SOI, *(scan.with_filler() for scan in scans), _EOI])
        if not _HARMLESS.search(warning):
            # simplejpeg gives up on rare chroma subsamplings, and on odd headers.
            pixels, again = _by_pillow(stream, scale), _by_pillow(filled, scale)
        elif cmyk or len(scans) > 1 or _has_grey_block(pixels, 8 // scale):
            again, _ = _by_simplejpeg(filled, size, cmyk)
        else:
            again = pixels
        if again is not pixels and not np.array_equal(pixels, again):
            raise _damaged("its data ends early")
    if cmyk:
        return np.array(Image.frombytes("CMYK", size, pixels.tobytes()).convert("RGB"))
    return pixels


def _check_stray_bytes(scans: list[_Scan], warning: str) -> None:
    """After a loss, a progressive scan often seems to end early, and leaves many bytes over."""
    padding = max(len(scan.data) - len(scan.data.rstrip(b"\0")) for scan in scans)
    if (stray := _STRAY.search(warning)) and int(stray[1]) > padding + _MAX_STRAY_BYTES:
        raise _damaged(warning)


def _has_grey_block(rgb: np.ndarray, side: int) -> bool:
    """By two pixels inside each block, where no neighbour's colour bleeds in."""
    greys = []
    for offset in (2 * side // 8, 5 * side // 8):
        rows, columns = (np.minimum(np.arange(0, n, side) + offset, n - 1) for n in rgb.shape[:2])
        greys.append(rgb.take(rows, 0).take(columns, 1) == 128)
    return bool((greys[0] & greys[1]).all(-1).any())


def _by_simplejpeg(stream: bytes, size: tuple[int, int], cmyk: bool) -> tuple[np.ndarray, str]:
    """The pixels, and libjpeg's error or first warning. It decodes on after a warning."""
    (width, height), warning = size, ""
    pixels = np.zeros((height, width, 4 if cmyk else 3), np.uint8)
    try:
        simplejpeg.decode_jpeg(
            stream, "CMYK" if cmyk else "RGB", min_height=height, min_width=width, buffer=pixels
        )
    except ValueError as error:
        warning = str(error)
    # CMYK is stored inverted, by Adobe's convention.
    return ~pixels if cmyk else pixels, warning


def _by_pillow(stream: bytes, scale: int) -> np.ndarray:
    picture = Image.open(BytesIO(stream), formats=["JPEG"])
    picture.draft("RGB", (picture.width // scale, picture.height // scale))
    return np.array(picture if picture.mode == "CMYK" else picture.convert("RGB"))


def _scans(data: bytes) -> Iterator[_Scan]:
    """Up to the one that completes the picture. libjpeg does not warn of scans that never come."""
    header: list[bytes] = []
    sampling: dict[int, tuple[int, int]] = {}
    unsent: set[tuple[int, int]] = set()
    position, frame, width, height, interval, zeros_are_flat = len(_SOI), 0, 0, 0, 0, False
    while (marker := _MARKER.search(data, position)) and marker[0] not in (_SOI, _EOI):
        start, kind = marker.start(), marker[0][1]
        position = start + 2 + max(2, _number(data, start + 2))
        body = data[start + 4 : position]
        if position > len(data):
            break
        # A colour profile and JFIF's version change no pixel, but a bad one draws a warning.
        if kind != _APP2:
            header.append(_JFIF_VERSION.sub(b"\\1\x01", data[start:position]))
        if kind in _FRAMES:
            frame, height, width = kind, _number(body, 1), _number(body, 3)
            sampling = {body[at]: divmod(body[at + 1], 16) for at in range(6, len(body) - 2, 3)}
            unsent = {(component, index) for component in sampling for index in range(64)}
        elif kind == _DRI:
            interval = _number(body, 0)
        elif kind == _DHT:
            zeros_are_flat |= _zeros_end_a_block(body)
        elif kind == _SOS:
            components = body[1:-3:2]
            first, last, bits = body[-3:] if frame in _PROGRESSIVE else (0, 63, 0)
            if bits % 16 == 0:
                unsent -= {(c, index) for c in components for index in range(first, last + 1)}
            following = _MARKER.search(data, position)
            if not following and frame in _ARITHMETIC:
                break
            coded = data[position : following.start() if following else None]
            position += len(coded)
            if frame in _SEQUENTIAL and not zeros_are_flat and _ZEROS in coded:
                # They are padding, or a driver's stand-in for lost packets, which would decode as
                # a pattern. Without them the first still decodes, and the second runs out.
                coded = re.sub(_ZEROS + b"+", bytes(4), coded)
            units = _coded_units(width, height, sampling, components)
            restarts = (units - 1) // interval if interval else 0
            yield _Scan(b"".join(header), coded, restarts, frame in _ARITHMETIC)
            if not unsent:
                return
            header.clear()
    raise _damaged("it ends before its last scan")


def _coded_units(
    width: int, height: int, sampling: dict[int, tuple[int, int]], components: bytes
) -> int:
    """How many minimum coded units a scan holds. A lone component's are its 8 x 8 blocks."""
    across, down = (8 * max(factors) for factors in zip(*sampling.values(), strict=True))
    columns, rows = sampling.get(components[0], (1, 1)) if len(components) == 1 else (1, 1)
    return int(ceil(width * columns / across) * ceil(height * rows / down))


def _zeros_end_a_block(tables: bytes) -> bool:
    """Whether zero bits can be a flat area, as they can where the Huffman tables are optimised."""
    at = 0
    while at + 17 < len(tables):
        if tables[at] == 0x10:  # Luminance's AC table. Its first symbol has the code of all zeros.
            return tables[at + 17] == 0
        at += 17 + sum(tables[at + 1 : at + 17])
    return False


def _number(data: bytes, at: int) -> int:
    return int.from_bytes(data[at : at + 2], "big")


def _damaged(cause: str) -> BadImageError:
    return BadImageError(f"the JPEG is truncated or damaged ({cause})")
