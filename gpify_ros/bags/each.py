"""Works through many bags, of which some may be bad."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from gpify_ros.bags.bag import Bag, open_bag
from gpify_ros.bags.finding import Recording
from gpify_ros.errors import InputError, brief

_log = logging.getLogger(__name__)
Outcome = TypeVar("Outcome")


def for_each_bag(
    recordings: Sequence[Recording], work: Callable[[Recording, Bag], Outcome]
) -> tuple[list[Outcome], dict[str, str]]:
    """The outcomes, and why each other bag failed. It raises only if there is no outcome."""
    outcomes, failures = [], {}
    for recording in recordings:
        try:
            with open_bag(recording) as bag:
                outcomes.append(work(recording, bag))
                for note in bag.notes:
                    _log.warning("%s: %s.", bag.path, note)
        except InputError as error:
            failures[str(recording.path)] = str(error)
        except OSError:  # The output cannot be written, and that holds for every bag.
            raise
        except Exception as error:  # A bag's names, times and payloads can be anything.
            failures[str(recording.path)] = f"{recording.path} failed with {brief(error)}"
    if not outcomes:
        raise InputError(". ".join(dict.fromkeys(failures.values())))
    for failure in failures.values():
        _log.warning("gpify: %s", failure)
    return outcomes, failures


def check_apart(output: Path, recordings: Sequence[Recording]) -> None:
    for recording in recordings:
        if output.resolve().is_relative_to(recording.path.resolve()):
            raise InputError(
                f"{output} is inside the bag {recording.path}: choose a folder outside it"
            )
