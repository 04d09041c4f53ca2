import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpify_ros.gate.stamps import HOLD, Headers, Publishers

TENTH = 10**8


def conflicts(frames):
    """For frames of (stamp, frame_id, payload), a tenth of a second apart."""
    headers = Headers()
    return [bool(headers.conflict(n * TENTH, *frame)) for n, frame in enumerate(frames)]


def test_two_cameras_conflict_until_one_has_been_gone_for_a_while():
    names = ["front", "front", "front", "rear"] * 3 + ["front"] * 60
    found = conflicts((n + 1, name, b"%d" % n) for n, name in enumerate(names))
    assert found == [False] * 4 + [True] * (8 + HOLD // TENTH) + [False] * 10


def test_crops_with_one_stamp_conflict_from_the_second_frame_on():
    found = conflicts((1 + n // 4, "lens", b"%d" % n) for n in range(40))
    assert found == [False] * 4 + [True] * 36


@pytest.mark.parametrize(
    "frame",
    [
        lambda n: (n + 1, "lens", b"%d" % n),
        lambda n: (0, "lens", b"%d" % n),
        lambda n: (7, "lens", b"%d" % n),
        lambda n: (1 + n // 2, "lens", b"%d" % (n // 2)),
        lambda n: (n + 1, str(n), b"%d" % n),
        lambda n: (n + 1, "front" if n < 20 else "rear", b"%d" % n),
    ],
    ids=["plain", "no stamps", "stopped clock", "sent twice", "counter as id", "switched once"],
)
def test_one_camera_at_a_time_is_no_conflict(frame):
    assert not any(conflicts(map(frame, range(40))))


@given(st.integers(0, 1000), st.integers(0, 1000), st.integers(1, 20))
def test_two_publishers_are_found_whatever_their_numbers_and_rates(first, second, ratio):
    publishers, time = Publishers(), 0
    for turn in range(1, 4):
        for number in [first + turn * ratio + n for n in range(ratio)] + [second + turn]:
            found = publishers.rivals(time := time + TENTH, 2, number)
    assert found or publishers.rivals(time, 2, first + 4 * ratio)


def test_a_killed_publishers_successor_is_no_rival_unless_ros_gives_no_numbers():
    publishers = Publishers()
    heard = [(1, 50), (1, 51), (2, 1), (2, 2), (2, 3), (1, 4)]
    assert not any(publishers.rivals(n * TENTH, *each) for n, each in enumerate(heard))
    assert [publishers.rivals(0, listed, None) for listed in (1, 2, 1)] == [False, True, False]
