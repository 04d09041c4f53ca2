"""Starts the programs. It needs only the standard library, so it can name a wrong Python."""

import os
import signal
import sys
import traceback
import warnings
from collections.abc import Callable
from importlib import import_module
from types import FrameType
from typing import NoReturn

from gpify_ros.errors import InputError, printable, way_to_get

_BAD_INPUT = 2
_INTERRUPTED = 130


def command_line() -> NoReturn:
    _run("gpify", "gpify_ros.cli.main", _interrupt)


def classifier_node() -> NoReturn:
    _run("gpify-node", "gpify_ros.nodes.classifier", _leave)


def gate_node() -> NoReturn:
    _run("gpify-gate", "gpify_ros.nodes.gate", _leave)


def _run(program: str, module: str, on_stop: Callable[[int, FrameType | None], None]) -> NoReturn:
    """Every failure that a user can mend ends here, as one line."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    # OpenMP's threads spin for long while they wait. Beside other busy programs, as on any robot,
    # that makes torch many times slower.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    # Pillow's remarks on a file name no file. What it cannot read is reported by name.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, on_stop)
    try:
        sys.exit(import_module(module).main())
    except KeyboardInterrupt:
        problem, status = "interrupted", _INTERRUPTED
    except InputError as error:
        problem, status = str(error), _BAD_INPUT
    except ModuleNotFoundError as error:
        problem = f"{sys.executable} has no module {error.name}: {way_to_get(error.name or '')}"
        status = _BAD_INPUT
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        problem, status = f"{where}{error.strerror or error}", _BAD_INPUT
    except Exception:
        print(
            *map(printable, traceback.format_exc().rstrip().split("\n")), sep="\n", file=sys.stderr
        )
        sys.exit(1)
    print(f"{program}: {printable(problem)}", file=sys.stderr)
    sys.exit(status)


def _interrupt(number: int, frame: FrameType | None) -> None:
    # A second Ctrl-C must not break the clean-up.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.SIG_IGN)
    raise KeyboardInterrupt


def _leave(number: int, frame: FrameType | None) -> None:
    """A node that is still importing has nothing to clean up, and torch may swallow an error."""
    os._exit(0)
