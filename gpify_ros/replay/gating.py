"""Runs the gate's state machine, and its heartbeat, on a bag's clock."""

from collections.abc import Callable

from gpify_ros.gate.machine import Gate, Now, State, Verdict
from gpify_ros.settings import GateSettings
from gpify_ros.times import SECOND

# A recorder's clock can jump by years, so a long silence has heartbeats only at its ends.
_QUIET_BEATS = 600


class ReplayedGate:
    def __init__(
        self, settings: GateSettings, start: int, publish: Callable[[int, State], None]
    ) -> None:
        self._gate, self._publish = Gate(settings), publish
        self._period = round(settings.heartbeat_period * SECOND)
        self._next_beat = start

    def receive(self, time: int, verdict: Verdict) -> State:
        state = self._gate.receive(verdict, Now(time, time))
        self._publish(time, state)
        return state

    def wait_until(self, time: int) -> None:
        quiet = 0
        while self._next_beat < time:
            state = self._gate.tick(Now(self._next_beat, self._next_beat))
            self._publish(self._next_beat, state)
            quiet += not state.open
            skipped = (time - self._next_beat) // self._period - 2 if quiet > _QUIET_BEATS else 0
            self._next_beat += max(1, skipped) * self._period
