"""Knows a photo again after it was resized, or saved in another format."""

import hashlib

import cv2
import numpy as np

# These are part of the model format: stored fingerprints mean nothing if they change.
SIDE, LENGTH = 16, 64
MIN_DECODE_SIZE = 128
# In grey levels. Saving anew moves a fingerprint by 0.2 to 2.4.
SAME_PHOTO = 2.4
STANDS_OUT = 0.7

_VALUES = 3 * SIDE * SIDE
_BITS = np.frombuffer(hashlib.shake_128(b"gpify_ros").digest(_VALUES * LENGTH // 8), np.uint8)
_PROJECTION = (2.0 * np.unpackbits(_BITS) - 1).reshape(_VALUES, LENGTH) / np.sqrt(_VALUES * LENGTH)


def fingerprint(rgb: np.ndarray) -> np.ndarray:
    """Random projections of a thumbnail, too few to draw it from.

    The distance between two fingerprints estimates the thumbnails' root mean square difference.
    """
    cells = cv2.resize(np.asarray(rgb), (8 * SIDE, 8 * SIDE), interpolation=cv2.INTER_AREA)
    thumbnail = cells.reshape(SIDE, 8, SIDE, 8, 3).mean((1, 3))
    return np.asarray(thumbnail.ravel() @ _PROJECTION, np.float32)


def are_copies(fingerprints: np.ndarray, of: np.ndarray) -> np.ndarray:
    """Marks each of the first that is the same photo as one of the second.

    A fixed camera gives many photos that are about equally close, so one must stand out.
    """
    if len(of) < 2:
        return np.asarray((np.linalg.norm(fingerprints[:, None] - of, axis=-1) < SAME_PHOTO).any(1))
    from sklearn.neighbors import NearestNeighbors

    nearest, second = NearestNeighbors(n_neighbors=2).fit(of).kneighbors(fingerprints)[0].T
    return np.asarray((nearest < SAME_PHOTO) & (nearest <= STANDS_OUT * second))
