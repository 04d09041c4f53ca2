import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from mcap.writer import Writer
from recorder import IMAGE, PERIOD, START, image_bytes, record

from gpify_ros import InputError
from gpify_ros.data.bags import choose_camera, find_recordings, for_each_bag, open_bag
from gpify_ros.errors import BadImageError
from gpify_ros.images.decode import IMAGE_KINDS

FRAMES = np.random.default_rng(0).integers(0, 256, (60, 120, 160, 3), np.uint8)
KINDS = [
    *((storage, mode) for storage in ("mcap", "sqlite3") for mode in (None, "file", "message")),
    *(("ros1", mode) for mode in (None, "bz2", "lz4")),
]


def read(path, topic=None):
    (recording,) = find_recordings([path])
    with open_bag(recording) as bag:
        frames = list(bag.frames(choose_camera(bag, topic)))
        return frames, bag.notes


def assert_is_the_start_of_the_recording(frames):
    np.testing.assert_array_equal([frame.picture() for frame in frames], FRAMES[: len(frames)])
    times = [START + index * PERIOD for index in range(len(frames))]
    assert [(f.received, f.stamp + 10**7, f.frame_id) for f in frames] == [
        (t, t, "lens") for t in times
    ]


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def storage_file(tmp_path):
    return max(snapshot(tmp_path), key=lambda path: path.stat().st_size)


@pytest.mark.parametrize(("storage", "compression"), KINDS)
def test_each_kind_opens_whole_bare_and_cut_off_and_is_never_changed(
    tmp_path, storage, compression
):
    plain = record(tmp_path / "run.bag", FRAMES, storage=storage, compression=compression)
    path = plain.rename(tmp_path / "run 1%3F?#.bag")
    file, before = storage_file(tmp_path), snapshot(tmp_path)
    for given_path in (path, file, tmp_path):
        frames, notes = read(given_path)
        assert (len(frames), notes) == (60, [])
        assert_is_the_start_of_the_recording(frames)
    assert snapshot(tmp_path) == before

    for metadata in tmp_path.rglob("metadata.yaml"):
        metadata.unlink()
    file.write_bytes(before[file][: len(before[file]) * 3 // 4])
    if storage == "ros1":
        with pytest.raises(InputError, match="rosbag reindex"):
            read(path)
        return
    frames, (note,) = read(path)
    assert 15 <= len(frames) <= 45
    assert_is_the_start_of_the_recording(frames)
    assert float(note.split("ends at ")[1].split()[0]) == pytest.approx(
        len(frames) / 10 - 0.1, abs=0.11
    )


def test_half_a_message_in_an_unchunked_mcap_is_the_end_and_not_a_bad_image(tmp_path):
    with (tmp_path / "run.mcap").open("wb") as file:
        writer = Writer(file, use_chunking=False)
        writer.start("ros2")
        channel = writer.register_channel("/camera", "cdr", writer.register_schema(IMAGE, "", b""))
        for index, rgb in enumerate(FRAMES[:5]):
            time = START + index * PERIOD
            writer.add_message(channel, time, image_bytes(rgb, time - 10**7), time)
        file.truncate(file.tell() - 100)
    frames, notes = read(tmp_path)
    assert (len(frames), notes) == (4, ["run.mcap is cut off or damaged, and ends at 0.30 s"])


def test_messages_that_a_dead_recorder_left_in_sqlites_log_are_read(tmp_path):
    (file,) = record(tmp_path / "run", FRAMES[:2], storage="sqlite3").glob("*.db3")
    database = sqlite3.connect(file, isolation_level=None)
    database.execute("PRAGMA journal_mode = WAL")
    time = START + 2 * PERIOD
    row = (time, bytes(image_bytes(FRAMES[2], time - 10**7)))
    database.execute("INSERT INTO messages (topic_id, timestamp, data) VALUES (1, ?, ?)", row)
    dead = shutil.copytree(file.parent, tmp_path / "dead")
    database.close()
    before = snapshot(dead)
    frames, _ = read(dead)
    assert (len(frames), snapshot(dead)) == (3, before)


def test_splits_are_one_recording_in_order_of_time_and_a_missing_one_is_named(tmp_path):
    (home := tmp_path / "run").mkdir()
    for split in range(12):
        part = record(
            tmp_path / f"{split}", FRAMES[5 * split :][:5], start=START + 5 * split * PERIOD
        )
        next(part.glob("*.mcap")).rename(home / f"run_{split}.mcap")
    frames, notes = read(home)
    assert (len(frames), notes) == (60, [])
    assert_is_the_start_of_the_recording(frames)
    listed = [f"run_{split}.mcap" for split in range(13)]
    (home / "metadata.yaml").write_text(
        f"rosbag2_bagfile_information: {{relative_file_paths: {listed}}}"
    )
    assert read(home / "metadata.yaml")[1] == ["run_12.mcap is missing"]


@pytest.mark.parametrize("storage", ["mcap", "sqlite3", "ros1"])
@pytest.mark.parametrize(
    ("tenths", "expected", "warning"),
    [
        ([0, 0, 17 * 10**9, 17 * 10**9 + 1], [0, 0, 0, 1], "messages at time 0 (2)"),
        ([0, 50, 51, 52], [0, 0, 1, 2], "messages at time 0 (1)"),
        ([0, 1, 2, 3], [0, 1, 2, 3], ""),
        ([0, 20, 40, 60], [0, 20, 40, 60], ""),
        ([0, 0, 0, 0], [0, 0, 0, 0], "every message is at time 0"),
        ([1, 2, 3, 17 * 10**9], [0, 1, 2, 17 * 10**9 - 1], "jumps by years"),
    ],
)
def test_time_0_starts_a_bag_only_if_the_clock_goes_on_from_it(
    tmp_path, caplog, storage, tenths, expected, warning
):
    times = [tenth * PERIOD for tenth in tenths]
    record(tmp_path / "run.bag", FRAMES[:4, :8, :8], storage=storage, times=times)
    with open_bag(*find_recordings([tmp_path])) as bag:
        assert [(f.received - bag.start) / PERIOD for f in bag.frames("/camera")] == expected
        assert (bag.end - bag.start, bag.notes) == (expected[-1] * PERIOD, [])
    assert [warning in message for message in caplog.messages] == [True] * bool(warning)


def test_time_0_in_each_split_changes_neither_their_order_nor_the_start(tmp_path):
    (home := tmp_path / "run").mkdir()
    for split in range(12):
        part = record(tmp_path / f"{split}", FRAMES[:2, :8, :8], times=[0, START + split * PERIOD])
        next(part.glob("*.mcap")).rename(home / f"run_{split}.mcap")
    frames, _ = read(home)
    assert [f.received for f in frames[1::2]] == [START + split * PERIOD for split in range(12)]
    assert frames[0].received == START


def count_frames(folder):
    def count(recording, bag):
        return sum(frame.picture().ndim == 3 for frame in bag.frames(choose_camera(bag, None)))

    return for_each_bag(find_recordings([folder]), count)


@pytest.mark.parametrize(
    "nested", ["[" * 1000 + "]" * 1000, "{a: " * 1000, "- " * 1000 + "a"], ids=len
)
def test_deeply_nested_metadata_fails_its_bag_alone(tmp_path, nested):
    bad, _ = (record(tmp_path / name, FRAMES[:2, :8, :8]) for name in ("bad", "good"))
    (bad / "metadata.yaml").write_text(nested)
    counts, failures = count_frames(tmp_path)
    assert (counts, list(failures)) == ([2], [str(bad)])
    assert f"{bad}/metadata.yaml is nested too deeply" in failures[str(bad)]


@pytest.mark.parametrize("metadata", [b"date: 2024-13-45", b"a: !!int b", b"\xff\0", b"7"])
def test_unreadable_metadata_is_named_and_its_bag_is_read(tmp_path, caplog, metadata):
    (record(tmp_path / "run", FRAMES[:2, :8, :8]) / "metadata.yaml").write_bytes(metadata)
    assert count_frames(tmp_path) == ([2], {})
    assert "run/metadata.yaml cannot be read" in caplog.text


@pytest.mark.parametrize("change", ["topics SET name = x'00'", "messages SET data = 7"])
def test_a_bag_that_holds_the_wrong_types_fails_alone(tmp_path, change):
    bad, _ = (record(tmp_path / n, FRAMES[:2, :8, :8], storage="sqlite3") for n in ("bad", "good"))
    with closing(sqlite3.connect(next(bad.glob("*.db3")), isolation_level=None)) as database:
        database.execute(f"UPDATE {change}")
    counts, failures = count_frames(tmp_path)
    assert (counts, list(failures)) == ([2], [str(bad)])


@pytest.mark.parametrize(
    ("topic", "depth"),
    [
        ("/camera/depth/image_rect_raw", True),
        ("/camera/aligned_depth_to_color/image_raw", True),
        ("/mono/DepthImage", True),
        ("/depth_camera/ir/image", False),
        ("/depthai/left", False),
    ],
)
def test_mono16_is_depth_by_its_topics_name(tmp_path, topic, depth):
    record(tmp_path / "run", FRAMES[:2, :8, :8, 0] * np.uint16(257), topic=topic)
    if depth:
        with pytest.raises(InputError, match="is a depth image"):
            count_frames(tmp_path)
    else:
        assert count_frames(tmp_path) == ([2], {})


def test_files_that_only_look_numbered_are_bags_of_their_own(tmp_path):
    for day in (1, 2):
        record(tmp_path / f"day_{day}.bag", FRAMES[:1], storage="ros1")
    assert [each.name for each in find_recordings([tmp_path, tmp_path])] == ["day_1", "day_2"]


@pytest.mark.parametrize("storage", ["mcap", "sqlite3", "ros1"])
@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.floats(0, 1), st.binary(max_size=40), st.booleans())
def test_damage_anywhere_gives_frames_or_a_message(tmp_path_factory, storage, where, junk, cut):
    home = tmp_path_factory.mktemp("damaged")
    record(home / "run.bag", FRAMES[:20, :8, :8], storage=storage)
    data = (file := storage_file(home)).read_bytes()
    at = int(where * len(data))
    file.write_bytes(data[:at] + junk + (b"" if cut else data[at + len(junk) :]))
    try:
        assert 1 <= len(read(home)[0]) <= 20
    except InputError as error:
        assert "run.bag" in str(error)


@pytest.mark.parametrize(
    ("bag", "topic", "message"),
    [
        ("ctu-spot-raw", None, "several cameras: give --topic one of /"),
        ("ctu-spot-depth", None, "is a depth image"),
        ("bagel-mcap-zstd", None, r"no camera frames. Its topics: /\w+"),
        ("rosbag2-empty", None, "has no messages"),
        ("ait-db3", "/typo", "no frames on /typo"),
        ("nowhere", None, "does not exist"),
        ("../data/trash/test/glass", None, "holds no bag"),
    ],
)
def test_what_cannot_be_replayed_is_named(shared, bag, topic, message):
    with pytest.raises(InputError, match=message):
        read(shared / "bags" / bag, topic)


def pictures_by_topic(path):
    (recording,) = find_recordings([path])
    found = {}
    with open_bag(recording) as bag:
        for topic in [name for name, each in bag.topics.items() if each.kind in IMAGE_KINDS]:
            try:
                found[topic] = [frame.picture() for frame in bag.frames(choose_camera(bag, topic))]
            except InputError as error:
                found[topic] = error
    return found


def test_other_peoples_bags_give_their_pictures(shared):
    raw, packed = (pictures_by_topic(shared / f"bags/ctu-spot-{n}") for n in ("raw", "compressed"))
    for topics in (raw, packed):
        refused = [each for each in topics.values() if isinstance(each, InputError)]
        assert (len(topics), len(refused)) == (4, 1)
        assert "is a depth image" in str(refused[0])
    (colour,) = [t for t, p in raw.items() if isinstance(p, list) and np.ptp(p[0], axis=2).any()]
    twin = packed[f"{colour}/compressed"][0].astype(int)
    # Encoding the raw frame with the bag's own JPEG tables gives an error of 5.2.
    assert (
        np.abs(raw[colour][0] - twin).mean() < 5.3 < np.abs(raw[colour][0] - twin[..., ::-1]).mean()
    )

    rerun = pictures_by_topic(shared / "bags/rerun-mcap")
    assert [type(each) for each in rerun.values()] == [list, list]
    (tiny,) = pictures_by_topic(shared / "bags/ait-db3/images.bag").values()
    assert [picture.shape for picture in tiny] == [(2, 2, 3)] * 3
    broken = pictures_by_topic(shared / "bags/rosbags-rs-mcap")
    assert [type(each) for each in broken.values()] == [BadImageError] * 2
