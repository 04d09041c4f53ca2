import json

import numpy as np
import pytest
from programs import gpify, table
from recorder import PERIOD, START, record
from rosbags.highlevel import AnyReader
from ruamel.yaml import YAML

from gpify_ros import InputError
from gpify_ros.replay.replay import replay_bags

TOPIC = "=cmd|<script>alert(1)</script>/../../x"


@pytest.fixture(scope="module")
def run(ground_folder, drive, tmp_path_factory):
    """The demo's drive, with its first brick labelled as gravel, and a bag that is no bag."""
    home = tmp_path_factory.mktemp("replay")
    record(home / "=drive", [step.frame for step in drive], topic=TOPIC)
    (home / "junk.mcap").write_text("not a bag")
    truths = ["gravel", *(step.scene if step.known else "unknown" for step in drive[8::8])]
    rows = [f"=drive;{n * 0.8:.1f};{n * 0.8 + 0.8:.1f};{truth}" for n, truth in enumerate(truths)]
    (home / "labels.csv").write_text("\n".join(["bag;start;end;label", *rows]).replace(".", ","))
    arguments = ("junk.mcap", "=drive", "-o", "out", "--labels", "labels.csv", "--json")
    return gpify("replay", ground_folder, *arguments, cwd=home), home


def test_a_bad_bag_is_named_and_loses_no_other_results(run, ground_model, drive):
    done, home = run
    summary = json.loads(done.stdout)
    assert summary == json.loads((home / "out/replay.json").read_text())
    assert (done.returncode, list(summary["failed"])) == (2, ["junk.mcap"])
    assert "junk.mcap is damaged, or is not a bag" in done.stderr
    expected = [ground_model(step.frame) for step in drive]
    rows = table(home / "out/frames.csv")
    assert [(r["status"], r["label"]) for r in rows] == [
        (e.status.name.lower(), e.label) for e in expected
    ]
    accepted = [result.accepted for result in expected]
    assert (summary["frames"], summary["accepted"], summary["bad_images"]) == (72, sum(accepted), 0)
    assert summary["labels"]["wrong_accepts"] == sum(accepted[:8]) > 0
    assert summary["labels"]["time_to_lock"]["worst_seconds"] == 0
    assert rows[0]["bag"] == "'=drive"


def test_the_result_bag_lines_up_with_its_source_and_cannot_unlock_a_robot(run):
    bag = run[1] / "out/drive.replay"
    assert YAML().load(bag / "metadata.yaml")["rosbag2_bagfile_information"]["version"] == 8
    with AnyReader([bag]) as reader:
        assert all(topic.startswith("/replay/") for topic in reader.topics)
        read = [
            (c.topic, time, reader.deserialize(data, c.msgtype))
            for c, time, data in reader.messages()
        ]
    verdicts = [(time, m) for topic, time, m in read if topic.endswith("classification")]
    assert [time for time, _ in verdicts] == [START + n * PERIOD for n in range(72)]
    assert all(
        m.header.stamp.sec * 10**9 + m.header.stamp.nanosec == t - 10**7 for t, m in verdicts
    )
    locked = [m.data for topic, _, m in read if topic.endswith("locked")]
    assert locked == [not m.open for topic, _, m in read if topic.endswith("state")]
    assert set(locked) == {True, False}


def test_a_browser_shows_the_timeline_each_stop_and_the_topic_as_text(run, browser):
    page = browser(run[1] / "out/report.html")
    stops = json.loads(run[0].stdout)["stops"]
    assert page.locator("h3:text('Stops') + div img").count() == stops > 0
    assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
    assert TOPIC in page.inner_text("body")
    assert page.locator("script").count() == 0


def test_too_high_a_risk_fails_a_release(run, ground_folder):
    arguments = ("=drive", "-o", "again", "--labels", "labels.csv", "--fail-above-risk", "0.05")
    done = gpify("replay", ground_folder, *arguments, cwd=run[1])
    assert done.returncode == 1
    starts = [line.partition(":")[0] for line in done.stdout.splitlines()[:4]]
    assert starts == ["Accepted", "Wrong accepts", "Gate", "Next"]


def test_latency_drops_frames_and_the_settings_file_reaches_node_and_gate(
    run, ground_folder, tmp_path
):
    (settings := tmp_path / "robot.yaml").write_text(
        "/**: {ros__parameters: {threshold: 0.5, allowed_labels: [grass],"
        " unlock_after: 1, timeout: 1}}"
    )
    summary = replay_bags(
        ground_folder, [run[1] / "=drive"], tmp_path, latency=0.25, settings=[settings]
    )
    rows = table(tmp_path / "frames.csv")
    assert (summary.threshold, len(rows), summary.frames - summary.dropped) == (0.5, 72, 30)
    assert {row["label"] for row in rows if row["gate"] == "open"} == {"grass"}


def test_bad_images_are_counted_with_their_cause(shared, ground_folder, tmp_path):
    bags = [shared / "bags/rosbags-rs-mcap"]
    summary = replay_bags(ground_folder, bags, tmp_path, topic="/test/sensor_msgs/image")
    assert summary.frames == summary.bad_images > 0
    assert "cut short" in summary.bags[0].notes[0]


def test_output_never_goes_into_a_bag_or_over_a_users_file(ground_folder, tmp_path):
    bag = record(tmp_path / "run", np.zeros((1, 8, 8, 3), np.uint8))
    with pytest.raises(InputError, match="is inside the bag"):
        replay_bags(ground_folder, [bag], bag / "out")
    (tmp_path / "frames.csv").write_text("mine")
    with pytest.raises(InputError, match=r"frames\.csv is not from an earlier replay"):
        replay_bags(ground_folder, [bag], tmp_path)


def test_a_mixed_or_frozen_topic_keeps_the_replayed_gate_locked(ground_folder, drive, tmp_path):
    frames = [step.frame for step in drive[:8]] + [step.frame[::-1] for step in drive[:8]]
    bags = [
        record(tmp_path / "cameras", frames, frame_ids=("front", "rear")),
        record(tmp_path / "crops", frames, times=[START + n // 4 * PERIOD for n in range(16)]),
        record(tmp_path / "frozen", frames[:1] * 16),
        record(tmp_path / "blank", np.zeros((3, 8, 8, 3), np.uint8)),
    ]
    summary = replay_bags(ground_folder, bags, tmp_path / "out", latency=0.05)
    cameras, crops, frozen, blank = summary.bags
    assert "open" not in summary.gate_seconds
    assert "take turns" in cameras.notes[0]
    assert "share one stamp" in crops.notes[0]
    assert frozen.gate_seconds["repeated_image"] > 0.5
    assert blank.other_declines == {"blank": 3}
