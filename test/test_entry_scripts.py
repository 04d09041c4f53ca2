import ast
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from gpify_ros import entry

ROOT = Path(__file__).parents[1]
PROGRAMS = [*ROOT.glob("scripts/ros/gpify*"), *ROOT.glob("gpify_ros/**/__main__.py")]


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: str(path.relative_to(ROOT)))
def test_a_worker_that_imports_a_program_does_not_start_it(path, monkeypatch):
    """From Python 3.14 on, a data loader's workers import the main script as `__mp_main__`."""
    started = []
    for name in ("command_line", "classifier_node", "gate_node"):
        monkeypatch.setattr(entry, name, lambda: started.append(path))
    monkeypatch.setattr(sys, "argv", ["program", "gate"])
    runpy.run_path(str(path), run_name="__mp_main__")
    assert started == []
    runpy.run_path(str(path), run_name="__main__")
    assert started == [path]


def test_no_benchmark_or_example_runs_when_it_is_imported():
    scripts = [*ROOT.glob("benchmarks/*.py"), *ROOT.glob("examples/**/*.py")]
    running = [
        f"{path.name}:{statement.lineno}"
        for path in scripts
        for statement in ast.parse(path.read_text()).body
        if isinstance(statement, ast.For | ast.With | ast.While)
        or (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call))
    ]
    assert (len(scripts) > 10, running) == (True, [])


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_the_gpu_check_fails_without_a_gpu():
    command = ["env", f"PYTHON={sys.executable}", ROOT / "scripts/gpu-check"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, "finds no GPU" in done.stderr) == (1, True)
