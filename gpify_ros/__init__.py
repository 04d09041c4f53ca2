"""Tells a robot when not to trust its camera classifier."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpify_ros.confidence.recipe import GPify
    from gpify_ros.decision import Result, Status
    from gpify_ros.errors import InputError
    from gpify_ros.model.model import Model

__version__ = "0.1.0"
__all__ = ["GPify", "InputError", "Model", "Result", "Status"]

# Lazy, so that a planner can import gpify_ros.msg without loading torch.
_HOMES = {
    "GPify": "confidence.recipe",
    "InputError": "errors",
    "Model": "model.model",
    "Result": "decision",
    "Status": "decision",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
