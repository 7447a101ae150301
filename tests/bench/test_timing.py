"""On a clock that only the calls move."""

import pytest

from optimizer._bench import timing


class Library:
    """Its calls take `cost(the seconds so far)`, and it has a busy thread until `busy_until`."""

    def __init__(self, monkeypatch, cost, busy_until=0.0):
        self.now, self.calls, self._cost = 0.0, 0, cost
        monkeypatch.setattr(timing, "perf_counter", lambda: self.now)
        monkeypatch.setattr(timing, "process_time", lambda: min(self.now, busy_until))
        monkeypatch.setattr(timing, "sleep", self._pass)

    def _pass(self, seconds):
        self.now += seconds

    def __call__(self):
        self.calls += 1
        self._pass(self._cost(self.now))


@pytest.mark.parametrize(
    ("cost", "busy_until"),
    [
        (lambda now: 0.01 if now < 0.25 else 0.001, 0),
        (lambda now: 0.01 if now < 0.9 else 0.001, 0.9),
        (lambda now: max(0.03 * 0.1**now, 0.001), 0),
        (lambda now: 5 if now < 1 else 3 if now < 6 else 0.001, 0),
    ],
    ids=["a late plan", "a compile in the background", "a steady gain", "slow first calls"],
)
def test_the_time_is_that_after_the_last_gain(monkeypatch, cost, busy_until):
    assert timing.settled(Library(monkeypatch, cost, busy_until), 0.01) == pytest.approx(0.001)


def test_a_slow_and_steady_peer_is_called_only_once_more(monkeypatch):
    peer = Library(monkeypatch, lambda _: 4.0)
    assert (timing.settled(peer, 0.3, best=4.1), peer.calls) == (4.0, 1)
