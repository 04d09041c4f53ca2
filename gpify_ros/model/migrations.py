"""Brings what earlier releases stored up to date, as it loads. No other module knows of it.

The files on disk and the model's id stay as they are.
"""

from typing import Any

import numpy as np
import safetensors.numpy

from gpify_ros.images.photos import FINGERPRINT_LENGTH


def migrate_manifest(document: dict[str, Any]) -> dict[str, Any]:
    """Format 1 gained entries over time. What a folder lacks gets the value that does nothing."""
    if not document.get("least_contrasts"):
        document = document | {"least_contrasts": [0.0] * len(document["classes"])}
    return document


def migrate_photos(part: bytes) -> dict[str, np.ndarray]:
    """Without fingerprints, a training photo is known again only by its bytes."""
    none = {"fingerprints": np.zeros((0, FINGERPRINT_LENGTH)), "labels": np.zeros(0, int)}
    return none | safetensors.numpy.load(part)
