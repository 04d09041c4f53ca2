"""Models and verdicts in plain words."""

import math

from gpify_ros.model.manifest import Manifest
from gpify_ros.model.result import Result


def expectations(manifest: Manifest) -> list[str]:
    """How far to trust a model."""
    evidence = manifest.evidence
    accuracy = f"Accuracy: {evidence.accuracy:.1%} on held-out photos."
    if evidence.risk is None:
        supported = math.ceil(100 * evidence.lowest_supported_risk) / 100
        other_way = f", or train with --max-risk {supported:g}" if supported < 1 else ""
        return [
            accuracy,
            f"Accepts: NOTHING. The photos cannot support a risk of {100 * evidence.max_risk:g}%.",
            f"Add more photos, of other objects and in other places{other_way}.",
        ]
    return [
        accuracy,
        f"Accepts: about {evidence.known_accepted:.0%} of frames of known classes, and "
        f"{evidence.unknown_accepted:.0%} of unknown things (threshold {manifest.threshold:.3f}).",
        f"Error among accepted frames: about {evidence.risk:.1%}, if "
        f"{evidence.unknown_share:.0%} of all frames show unknown things.",
        "These are estimates from the training photos. Frames from other places may do worse.",
    ]


def verdict(result: Result) -> str:
    status = result.status.name.lower()
    if result.class_id < 0:
        return status
    return (
        f"{status:<10}  confidence {result.confidence:.3f}  "
        f"softmax {result.softmax_probability:.3f}  "
        f"Pr {result.in_distribution_probability:.3f}  {result.label}"
    )
