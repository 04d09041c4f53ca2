"""An evaluation in plain words, for the terminal and the report."""

from gpify_ros.evaluation.operating_point import OperatingPoint
from gpify_ros.reports.estimate import percent


def scale(metric: str) -> int:
    """What a table multiplies a metric by. The two areas are times 100 already."""
    return 1 if metric.endswith("aurc") else 100


def verdict_on(point: OperatingPoint, max_risk: float) -> list[str]:
    if point.risk is None:
        return ["The model accepts none of these photos."]
    accepts = f"Accepts {percent(point.known_accepted)} of known photos"
    stream = "no frame shows"
    if point.unknown_accepted:
        accepts += f" and {percent(point.unknown_accepted)} of unknown ones"
        stream = f"{100 * point.unknown_share:g}% of all frames show"
    outcome = "These photos cannot tell whether the model meets"
    if point.risk.high <= max_risk:
        outcome = "The model meets"
    elif point.risk.low > max_risk:
        outcome = "The model MISSES"
    return [
        f"{accepts}.",
        f"If {stream} unknown things, coverage is {percent(point.coverage)}, and the error among "
        f"accepted frames is {percent(point.risk)}.",
        f"{outcome} its goal of {100 * max_risk:g}%.",
    ]
