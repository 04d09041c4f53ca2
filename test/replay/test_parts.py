from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rosbags.typesys import get_types_from_msg
from scipy.stats import binomtest

from gpify_ros import InputError, Result, Status
from gpify_ros.data.labels import Labels, Span
from gpify_ros.gate.state_machine import Reason, State, Verdict
from gpify_ros.model.model import FrameOutcome
from gpify_ros.replay.player import ReplayedGate, schedule
from gpify_ros.replay.result_bag import DEFINITIONS
from gpify_ros.replay.scoring import WORST, Locking, Trace, block_risk, score
from gpify_ros.settings import GateSettings, read_settings

SOURCE = Path(__file__).parents[2]
MS = 10**6


def turns(times, latency, max_rate=0):
    frames = [SimpleNamespace(received=time * MS) for time in times]
    return [t.published and t.published // MS for t in schedule(frames, latency / 1000, max_rate)]


def test_a_slow_node_takes_the_newest_frame_and_max_rate_delays_no_verdict():
    assert turns([10, 20, 30, 40, 50, 200], 25) == [35, None, 60, None, 85, 225]
    assert turns([10, 20, 30, 200], 5, max_rate=10) == [15, None, 115, 215]


@given(st.lists(st.integers(1, 500), max_size=40).map(sorted), st.integers(0, 80))
def test_no_result_is_older_than_two_inferences_and_the_last_frame_is_judged(times, latency):
    published = turns(times, latency)
    judged = [(time, out) for time, out in zip(times, published, strict=True) if out]
    assert all(latency <= out - time <= 2 * latency for time, out in judged)
    assert (np.diff([out for _, out in judged]) >= latency).all()
    assert all(published[-1:] if latency else published)


def test_a_clock_that_jumps_by_years_does_not_fill_the_bag_with_heartbeats():
    said = []
    ReplayedGate(GateSettings(), 1, lambda time, state: said.append(time)).wait_until(10**18)
    assert len(said) < 700
    assert 10**18 - said[-1] <= 100 * MS


@pytest.mark.parametrize("kind", DEFINITIONS)
def test_the_bags_schemas_are_the_packages_messages(kind):
    text = (SOURCE / "msg" / f"{kind.rpartition('/')[2]}.msg").read_text()
    assert get_types_from_msg(DEFINITIONS[kind], kind) == get_types_from_msg(text, kind)


def test_independent_frames_get_the_exact_interval_and_neighbours_a_wider_one():
    wrong = np.arange(200) < 10
    exact, alone = binomtest(10, 200).proportion_ci(), block_risk(wrong, np.arange(200))
    assert (alone.low, alone.high) == pytest.approx((exact.low, exact.high))
    assert block_risk(np.repeat(wrong, 300), np.repeat(np.arange(200), 300)) == alone


def test_the_interval_covers_the_risk_when_errors_come_in_runs():
    random, covered = np.random.default_rng(0), []
    for _ in range(300):
        blocks = np.repeat(np.arange(30), random.integers(5, 300, 30))
        risk = block_risk((random.random(30) < 0.1)[blocks], blocks)
        covered.append(risk.low <= 0.1 <= risk.high)
    assert np.mean(covered) >= 0.95


def test_a_scripted_drive_scores_as_worked_out_by_hand():
    spans = [
        (0, 10, "grass"),
        (10, 20, "unknown"),
        (20, 38, "grass"),
        (40, 50, "water"),
        (50, 55, "unknown"),
        (55, 60, "unknown"),
    ]
    trace = Trace(Labels(Span(*span) for span in spans), 60, 10**6)
    for time in range(60):
        accepted = time < 12 or 20 <= time < 50
        status = Status.ACCEPTED if accepted else Status.UNFAMILIAR
        result = Result(status, 0.8, "m", 0, "grass", 0.81 + time / 1000 if accepted else 0.5)
        trace.frame(time, FrameOutcome(result, np.zeros((4, 4, 3), np.uint8), ""))
    for time, reason in (
        (2, "OPEN"),
        (5, "SILENCE"),
        (6, "OPEN"),
        (11.5, "DECLINED"),
        (22, "OPEN"),
        (50, "DECLINED"),
    ):
        trace.state(time, State(Reason[reason], Verdict(label="grass")))
    scores = score([trace], ["grass", "water"], {"grass"})
    assert (scores.labelled_frames, scores.wrong_accepts, scores.risk.value) == (59, 12, 12 / 41)
    assert (scores.wrongly_open_seconds, scores.open_share) == (11.5, 23 / 28)
    assert (scores.needless_stops, scores.needless_stops_per_hour) == (1, 3600 / 28)
    assert scores.time_to_lock == Locking(4, 1, 1, 0.75, 1.5)
    assert [moment.time for moment in trace.worst] == [49, 47, 45, 43, 41, 11][:WORST]
    assert [t.known_accepted for t in scores.trade_off[:: len(scores.trade_off) - 1]] == [1, 0]


def test_the_shipped_settings_are_the_defaults_and_a_nodes_own_section_wins(tmp_path):
    assert read_settings(SOURCE / "config/gpify.yaml") == read_settings()
    (path := tmp_path / "robot.yaml").write_text(
        "/**: {ros__parameters: {timeout: 1, max_rate: 5}}\n"
        "front: {gpify_gate: {ros__parameters: {timeout: 2, use_receipt_time: yes}}}\n"
        "planner: {ros__parameters: {timeout: never}}\n"
    )
    classifier, gate = read_settings(path)
    assert (classifier.max_rate, gate.timeout, gate.use_receipt_time) == (5, 2, True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("timeout: 1", "no ros__parameters"),
        ("/**:\n\tros__parameters:", "line 2"),
        ("/**: {ros__parameters: {timout: 1}}", "write timeout"),
        (
            "/a/gpify: {ros__parameters: {threads: 1}}\n/b/gpify: {ros__parameters: {threads: 1}}",
            "several namespaces",
        ),
    ],
)
def test_bad_settings_are_named(tmp_path, text, message):
    (tmp_path / "robot.yaml").write_text(text)
    with pytest.raises(InputError, match=f"robot.yaml: .*{message}"):
        read_settings(tmp_path / "robot.yaml")
