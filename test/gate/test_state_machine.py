import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpify_ros import InputError, Status
from gpify_ros.gate.state_machine import Gate, Now, Reason, Verdict
from gpify_ros.settings import ClassifierSettings, GateSettings, checked

MS = 10**6


class Bench:
    """A gate, and clocks in milliseconds."""

    def __init__(self, **settings):
        self.gate, self.ros, self.steady = Gate(GateSettings(**settings)), 10**6, 5000

    @property
    def now(self):
        return Now(self.ros * MS, self.steady * MS)

    def wait(self, steady, ros=None):
        self.steady += steady
        self.ros += steady if ros is None else ros

    def tick(self, steady=100, ros=None):
        self.wait(steady, ros)
        return self.gate.tick(self.now).reason

    def frame(self, label="grass", accepted=True, model="a", age=20, stamp=None, wait=50, **more):
        self.wait(wait)
        stamp = (self.ros - age if stamp is None else stamp) * MS
        verdict = Verdict(stamp, accepted, 1 if label else -1, label, 0.9, model, **more)
        return self.gate.receive(verdict, self.now).reason

    def opens(self, **frame):
        return [self.frame(**frame) for _ in range(3)] == [Reason.CONFIRMING] * 2 + [Reason.OPEN]


def test_it_starts_locked_and_opens_on_the_third_frame():
    bench = Bench()
    assert (bench.tick(), bench.gate.state.open) == (Reason.STARTING, False)
    assert bench.opens()
    assert bench.gate.state.verdict.image_stamp == (bench.ros - 20) * MS


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda b: b.frame(accepted=False), Reason.DECLINED),
        (lambda b: b.frame("", accepted=False), Reason.NO_RESULT),
        (lambda b: b.frame("", False, status=Status.CONFLICT), Reason.CONFLICT),
        (lambda b: b.frame("water"), Reason.LABEL_NOT_ALLOWED),
        (lambda b: b.frame(age=501), Reason.OLD_STAMP),
        (lambda b: b.frame(age=71), Reason.OLD_STAMP),
        (lambda b: b.frame(stamp=-5), Reason.OLD_STAMP),
        (lambda b: b.frame(age=70), Reason.REPEATED_STAMP),
        (lambda b: b.frame(stamp=0), Reason.ZERO_STAMP),
        (lambda b: b.frame(age=-101), Reason.FUTURE_STAMP),
        (lambda b: b.frame(age=-(10**9)), Reason.FUTURE_STAMP),
        (lambda b: b.tick(10, -60_000), Reason.TIME_JUMP),
        (lambda b: b.tick(10, 60_000), Reason.TIME_JUMP),
        (lambda b: b.tick(481), Reason.SILENCE),
        (lambda b: b.tick(501, 0), Reason.CLOCK_STALLED),
    ],
)
def test_each_fault_locks_it_at_once_and_it_then_needs_three_new_frames(fault, reason):
    bench = Bench(allowed_labels=["grass", "gravel"])
    assert bench.opens()
    assert fault(bench) == reason
    assert bench.opens()


@pytest.mark.parametrize(
    ("change", "reason"),
    [({"label": "gravel"}, Reason.LABEL_CHANGED), ({"model": "b"}, Reason.MODEL_CHANGED)],
)
def test_a_change_locks_it_even_where_one_frame_would_open_it(change, reason):
    bench = Bench(unlock_after=1)
    assert [bench.frame(), bench.frame(**change), bench.frame(**change)] == [
        Reason.OPEN,
        reason,
        Reason.OPEN,
    ]


def test_the_timeout_counts_from_the_frames_stamp():
    bench = Bench()
    assert bench.opens(age=400)
    assert (bench.tick(100), bench.tick(1)) == (Reason.OPEN, Reason.SILENCE)


def test_tolerated_declines_neither_count_as_evidence_nor_cover_a_failure():
    bench = Bench(lock_after=3)
    assert bench.opens()
    assert [bench.frame(accepted=False) for _ in range(3)] == [Reason.OPEN] * 2 + [Reason.DECLINED]
    assert bench.opens()
    assert bench.frame(accepted=False, wait=400) == Reason.OPEN
    assert bench.tick() == Reason.SILENCE
    assert bench.opens()
    assert bench.frame("", accepted=False) == Reason.NO_RESULT


def test_by_receipt_time_any_clock_will_do_but_not_a_frozen_one():
    assert Bench(use_receipt_time=True).opens(stamp=0)
    bench = Bench(use_receipt_time=True)
    assert bench.opens(age=-(10**8))
    assert bench.frame(age=50 - 10**8) == Reason.REPEATED_STAMP
    assert bench.frame(stamp=7) == Reason.TIME_JUMP


def test_by_receipt_time_verdicts_that_waited_for_a_frozen_gate_do_not_open_it():
    bench = Bench(use_receipt_time=True)
    bench.tick()
    bench.wait(5000)
    assert {bench.frame(stamp=0, wait=1) for _ in range(10)} == {Reason.OLD_STAMP}
    bench.tick(500)
    assert bench.opens(stamp=0)


def test_simulated_time_that_has_not_started_never_opens_it():
    gate = Gate(GateSettings(use_receipt_time=True, unlock_after=1))
    assert gate.receive(Verdict(0, True, 1, "a"), Now(0, 5)).reason == Reason.CLOCK_STALLED


@pytest.mark.parametrize("buffers", [1, 4, 32])
def test_a_driver_that_goes_round_old_pictures_locks_it_within_the_timeout(buffers):
    bench = Bench()
    assert [bench.frame(picture=(n,)) for n in range(40)][-1] == Reason.OPEN
    last_new = bench.gate.state.verdict
    frozen = [bench.frame(picture=(39 - n % buffers,)) for n in range(9)]
    assert (set(frozen), bench.gate.state.verdict) == ({Reason.OPEN}, last_new)
    frozen = [bench.frame(picture=(39 - n % buffers,)) for n in range(99)] + [bench.tick()]
    assert set(frozen) == {Reason.REPEATED_IMAGE}
    assert bench.tick(500) == Reason.SILENCE
    assert [bench.frame(picture=(n,)) for n in (50, 51, 52)][-1] == Reason.OPEN


def test_one_picture_never_opens_it_unless_repeats_are_allowed():
    bench = Bench()
    assert {bench.frame(picture=(1,)) for _ in range(30)} == {
        Reason.CONFIRMING,
        Reason.REPEATED_IMAGE,
    }
    assert Bench(allow_repeated_images=True).opens(picture=(1,))


def test_a_driver_that_sends_each_picture_twice_keeps_it_open():
    bench = Bench()
    reasons = [bench.frame(picture=(n // 2,)) for n in range(40)]
    assert reasons == [Reason.CONFIRMING] * 4 + [Reason.OPEN] * 36


@pytest.mark.parametrize("allowed", [["*"], ["Unknown", "unlabeled"]])
@pytest.mark.parametrize("label", ["Unknown", "unlabeled"])
def test_a_label_that_means_unknown_never_opens_it(allowed, label):
    assert Bench(allowed_labels=allowed).frame(label) == Reason.LABEL_NOT_ALLOWED


def often(usual, *others):
    return st.sampled_from([usual] * 12 + list(others))


EVENTS = st.tuples(
    often(50, 1, 300, 700),
    often(None, 0, -2000, 2000),
    often(True, False),
    st.fixed_dictionaries(
        {
            "label": often("grass", "gravel", "water"),
            "accepted": often(True, False),
            "model": often("a", "b"),
            "age": often(20, 70, 450, 600, -50, -500),
        }
    ),
)


@settings(max_examples=300)
@given(st.lists(EVENTS, min_size=10, max_size=40))
def test_whatever_happens_an_open_gate_rests_on_three_fresh_frames_that_agree(events):
    bench, seen = Bench(allowed_labels=["grass", "gravel"]), []
    for steady, ros, is_frame, frame in events:
        bench.wait(steady, ros)
        if is_frame:
            bench.frame(**frame, wait=0)
            seen.append(frame | {"stamp": bench.ros - frame["age"], "came": bench.steady})
        else:
            bench.tick(0)
        if bench.gate.state.open:
            first, second, third = last = seen[-3:]
            assert all(each["accepted"] and -100 <= each["age"] <= 500 for each in last)
            assert len({(each["label"], each["model"]) for each in last}) == 1
            assert third["label"] != "water"
            assert first["stamp"] < second["stamp"] < third["stamp"] >= bench.ros - 500
            assert bench.steady - third["came"] <= 500


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"allowed_lables": ["grass"]}, "write allowed_labels"),
        ({"Timeout": 1}, "write timeout"),
        ({"allowed_labels": []}, "allowed_labels is"),
        ({"timeout": float("nan")}, "timeout is nan"),
        ({"timeout": "0,5"}, "timeout is '0,5'"),
        ({"unlock_after": 0}, "unlock_after is 0"),
        ({"unlock_after": True}, "unlock_after is True"),
    ],
)
def test_a_bad_or_mistyped_setting_is_named(values, message):
    with pytest.raises(InputError, match=message):
        checked(GateSettings, values)


def test_settings_may_be_typed_as_people_type_them():
    values = {"timeout": 1, "allowed_labels": "grass", "model": 2027, "wheel_base": 0.4}
    assert checked(GateSettings, values) == GateSettings(timeout=1.0, allowed_labels=["grass"])
    assert checked(ClassifierSettings, values).model == "2027"
