import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from programs import GPIFY, gpify
from recorder import record

from gpify_ros.cli.output import escaped_output
from gpify_ros.errors import printable

NAME = "a\x1b]0;title\x07\x1b[31m\x9b2J\r\nb\u202e\x7f"
SHOWN = r"a\u001b]0;title\u0007\u001b[31m\u009b2J\r\nb\u202e\u007f"
FRAMES = np.zeros((2, 8, 8, 3), np.uint8)


@given(st.text(st.characters(max_codepoint=0x9F)))
def test_escaping_leaves_no_control_character_and_keeps_jsons_meaning(text):
    assert printable(text).isprintable()
    assert json.loads(printable(json.dumps(text, ensure_ascii=False))) == text


def test_a_name_is_escaped_and_the_layout_around_it_is_kept(capsys):
    with escaped_output():
        for stream in (sys.stdout, sys.stderr):
            print(f"\n{NAME} 猫\n    Fix: it.\n", "next", sep="\n", file=stream)
    assert list(capsys.readouterr()) == [f"\n{SHOWN} 猫\n    Fix: it.\n\nnext\n"] * 2


def test_results_progress_and_warnings_are_escaped_and_json_is_exact(tmp_path):
    bag, missing = record(tmp_path / "run", FRAMES).rename(tmp_path / NAME), f"no {NAME}"
    arguments = ("extract", bag, missing, "--label", "x", "-o", tmp_path / f"to {NAME}")
    done = gpify(*arguments)
    assert f"to {SHOWN}: x 1." in done.stdout
    assert f"Reading {SHOWN}: 100%" in done.stderr
    assert f"no {SHOWN} does not exist" in done.stderr
    assert list(json.loads(gpify(*arguments, "--json").stdout)["failed"]) == [missing]


@pytest.mark.parametrize("arguments", [("extract", NAME, "--label", "x", "-o", "o"), [f"--{NAME}"]])
def test_the_error_line_is_escaped(tmp_path, arguments):
    done = gpify(*arguments, cwd=tmp_path)
    assert r"a\u001b]0;title" in done.stderr or r"a\x1b]0;title" in done.stderr
    assert (done.returncode, done.stderr[:-1].isprintable()) == (2, True)


def test_a_progress_bar_shows_a_name_as_it_is(tmp_path):
    bag = record(tmp_path / "run", FRAMES).rename(tmp_path / f"[red]:cat:{NAME}")
    screen, terminal = pty.openpty()
    command = [GPIFY, "extract", bag, f"no {NAME}", "--label", "x", "-o", tmp_path / "photos"]
    settings = os.environ | {"TERM": "xterm", "COLUMNS": "300"}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=terminal, env=settings):
        os.close(terminal)
        shown = b""
        with suppress(OSError), os.fdopen(screen, "rb", buffering=0) as file:
            while chunk := file.read(4096):
                shown += chunk
    text = re.sub(r"\x1b\[[\d;?]*[AKhlm]|[\r\n]", "", shown.decode())
    assert f"Reading [red]:cat:{SHOWN} ━" in text
    assert f"no {SHOWN} does not exist" in text
    assert text.isprintable()
