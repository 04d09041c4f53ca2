"""Gathers the verbs into `gpify`."""

import logging
import sys

import typer

from gpify_ros import __version__
from gpify_ros.cli import (
    attack,
    bench,
    calibrate,
    demo,
    doctor,
    evaluate,
    extract,
    info,
    predict,
    replay,
    reproduce,
    train,
)
from gpify_ros.cli.output import StandardErrorHandler, escaped_output
from gpify_ros.errors import InputError

# Typer does not export it, and its home differs between the releases for Python 3.10 and later.
_UsageError: type[typer.BadParameter] = typer.BadParameter.__bases__[0]
app = typer.Typer(
    help="Tells a robot when not to trust its camera classifier.",
    epilog="`gpify --version` prints the release.",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for verb in (
    demo.demo,
    train.train,
    calibrate.calibrate,
    predict.predict,
    evaluate.evaluate,
    attack.attack,
    reproduce.reproduce,
    extract.extract,
    replay.replay,
    info.info,
    bench.bench,
    doctor.doctor,
):
    # Not around the whole app, whose help has colours.
    app.command()(escaped_output()(verb))


def main() -> int:
    if sys.argv[1:] == ["--version"]:
        print(f"gpify_ros {__version__}")
        return 0
    log = logging.getLogger("gpify_ros")
    log.addHandler(StandardErrorHandler())
    log.propagate = False
    # File names need not be valid in the terminal's encoding.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        status = app(sys.argv[1:] or ["--help"], prog_name="gpify", standalone_mode=False)
    except _UsageError as error:
        raise InputError(f"{error.format_message()} See --help.") from error
    if status == 130:  # Typer's word for Ctrl-C.
        raise KeyboardInterrupt
    return int(status or 0)
