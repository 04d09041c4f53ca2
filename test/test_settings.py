from pathlib import Path

import pytest

from gpify_ros import InputError
from gpify_ros.settings import (
    ClassifierSettings,
    GateSettings,
    argument_entries,
    read_settings,
    written_values,
)

SETTINGS = Path(__file__).parents[1] / "config/gpify.yaml"
GRASS, ANY = "allowed_labels: [grass]", 'allowed_labels: ["*"]'


def text(*sections):
    """From pairs of a node's name and its settings."""
    pairs = zip(sections[::2], sections[1::2], strict=True)
    return "".join(f"{node}: {{ros__parameters: {{{values}}}}}\n" for node, values in pairs)


@pytest.fixture
def written(tmp_path):
    def written(node, *files, more=(), kind=GateSettings, names=("a.yaml", "b.yaml")):
        arguments = ["--ros-args"]
        for name, contents in zip(names, files, strict=False):
            (tmp_path / name).write_text(contents)
            arguments += ["--params-file", str(tmp_path / name)]
        return written_values(argument_entries([*arguments, *more]), kind, node)

    return written


LOST = [
    text("gpify", GRASS),
    text("gate", GRASS),
    text("gpify-gate", GRASS),
    text("planner", GRASS),
    text("/**", ANY, "gpify_gat", GRASS),
    text("gpify", GRASS, "gpify_gate", ANY),
    text("gpify", "timeout: 0.2"),
    text("/**", f"{GRASS}, {ANY}"),
    text("/**", f"{ANY}, {GRASS}"),
    text("/**", GRASS, "/**", ANY),
    text("/**", GRASS, "gpify_gate", ANY),
    text("/**", GRASS) + "---\n" + text("/**", ANY),
    text("/**", "allowed_classes: [grass]"),
    text("/**", "gate: {labels: [grass]}"),
    text("gpify_gate", "only: [grass]"),
    text("/**", "timeout: 1") + "allowed_labels: [grass]",
]


@pytest.mark.parametrize("contents", LOST)
def test_a_setting_that_would_be_lost_stops_the_gate_and_the_replay(written, tmp_path, contents):
    with pytest.raises(InputError, match=r"a\.yaml"):
        written("/gpify_gate", contents)
    with pytest.raises(InputError, match=r"a\.yaml"):
        read_settings(tmp_path / "a.yaml")


@pytest.mark.parametrize(
    "contents",
    [
        text("gpify_gate", GRASS),
        text("gpify_gate", "timeout: 0.2"),
        text("/frnot/gpify_gate", GRASS),
        text("/rear/**", GRASS),
        text("/**", ANY, "gpify_gate", GRASS),
        text("gpify_gate", GRASS, "/front/gpify_gate", "timeout: 1"),
    ],
)
def test_a_section_that_misses_the_namespace_stops_the_gate(written, contents):
    with pytest.raises(InputError, match="would not reach /front/gpify_gate"):
        written("/front/gpify_gate", contents)


@pytest.mark.parametrize(
    "contents",
    [
        text("/**", GRASS),
        text("/**/gpify_gate", GRASS),
        text("/*/gpify_gate", GRASS),
        text("/front/**", GRASS, "/rear/**", ANY),
        text("/**", ANY, "/front/gpify_gate", GRASS),
        text("/front/gpify_gate", GRASS, "/**", ANY),
        text("/front/gpify_gate", GRASS, "/rear/gpify_gate", "allowed_labels: [mud], timeout: 2"),
        text("/**", f"{GRASS}, {GRASS}, wheel_base: 0.4, use_sim_time: true"),
        text("/**", GRASS, "detector", "classes: [cup], timeout: 9"),
        text("/**", GRASS, "planner", "timeout: 9", "navigate", "timeout: 9"),
        "front:\n  gpify_gate:\n    ros__parameters:\n      allowed_labels:\n        - grass\n",
    ],
)
def test_a_setting_for_this_gate_takes_effect_in_any_order(written, contents):
    assert written("/front/gpify_gate", contents) == {"allowed_labels": ["grass"]}


def test_the_command_line_and_launch_arguments_outrank_any_section(written):
    named, names = text("gpify_gate", "allowed_labels: [mud]"), ("a.yaml", "launch_params_x")
    expected = {"allowed_labels": ["grass"]}
    assert written("/gpify_gate", named, text("/**", GRASS), names=names) == expected
    assert written("/gpify_gate", named, more=["-p", "allowed_labels:=[grass]"]) == expected
    assert written("/gpify_gate", named, text("/**", ANY), names=names) == {"allowed_labels": ["*"]}
    with pytest.raises(InputError, match="given twice"):
        written("/gpify_gate", named, text("/**", ANY))


@pytest.mark.parametrize(
    "rules",
    [["allowed_labels:=[a]", "allowed_labels:=[b]"], ["gate:allowed_labels:=[a]"], ["only:=[a]"]],
)
def test_a_lost_argument_stops_the_gate(written, rules):
    with pytest.raises(InputError, match=r"^-p: "):
        written("/gpify_gate", more=[word for rule in rules for word in ("-p", rule)])


@pytest.mark.parametrize("contents", [text("gpify_gate", "threshold: 0.99"), text("gpify", GRASS)])
def test_the_classifier_is_as_strict(written, contents):
    with pytest.raises(InputError, match=r"a\.yaml"):
        written("/gpify", contents, kind=ClassifierSettings)


@pytest.mark.parametrize(
    ("node", "kind", "expected"),
    [
        ("/front/gpify", ClassifierSettings, {"model": "m"}),
        ("/front/gpify_gate", GateSettings, {"allowed_labels": ["grass"], "timeout": 2.0}),
    ],
)
def test_the_arguments_that_ros2_launch_writes_are_understood(tmp_path, node, kind, expected):
    (launched := tmp_path / "launch_params_3kw14fhe").write_text(
        f"{node}:\n  ros__parameters:\n    model: m\n    timeout: 2.0\n"
        "    allowed_labels: !!python/tuple\n    - grass\n"
    )
    for_every_node = ["-p", "robot_name:=r2", "-p", "timeout:=9.0"]
    files = ["--params-file", str(SETTINGS), "--params-file", str(launched)]
    values = written_values(argument_entries(["--ros-args", *for_every_node, *files]), kind, node)
    assert kind(**values) == kind(**expected)


def test_a_replay_merges_several_files_as_the_nodes_do(tmp_path):
    (tmp_path / "a.yaml").write_text(text("/**", f"{GRASS}, timeout: 1"))
    (tmp_path / "b.yaml").write_text(text("/**", "timeout: 2"))
    _, gate = read_settings(tmp_path / "a.yaml", tmp_path / "b.yaml")
    assert (gate.allowed_labels, gate.timeout) == (("grass",), 2)
