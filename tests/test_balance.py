"""Slow clients get fewer units."""

import math
import os
import re
import signal
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models import single
from processes import eventually

import aurora
from aurora.protocol.messages import Pace
from aurora.services.balance import Balance
from aurora.services.placement import spread


def settle(speeds, weights, uses_all=False, room=1000, until=math.inf):
    """The shares that a run goes through in 20 s, on cores of those speeds."""
    balance, rooms = Balance(len(weights), uses_all), dict.fromkeys(range(len(speeds)), room)
    history = [list(enumerate(spread(len(weights), list(rooms.values()))))]
    began = 0
    for step in range(1, 400):
        first, seconds, events = 0, [], []
        for core, count in history[-1]:
            events.append(sum(weights[first : first + count]))
            seconds.append(events[-1] / speeds[core])
            first += count
        windows = 0.05 * (step - began) / max(seconds)
        loads = [(1e6 * windows * each, windows * spent) for each, spent in zip(events, seconds, strict=True)]
        pace = Pace(time=0.05 * step, seconds=0.05 * (step - began), loads=loads)
        if balance.review(pace, history[-1], rooms, until, 0.3):
            history.append(balance.leases(rooms))
            balance.restart()
            began = step
    return [dict(each) for each in history]


def test_shares_follow_speeds_and_then_stay():
    assert settle([4, 1], [1] * 20) == [{0: 10, 1: 10}, {0: 16, 1: 4}]


def test_even_cores_and_runs_that_are_nearly_over_are_left_alone():
    assert len(settle([1, 1.05, 0.97], [1] * 64)) == len(settle([4, 1], [1] * 20, until=0.9)) == 1


@pytest.mark.parametrize(("then", "moves"), [((1, 4), True), ((1, 1.1), False), ((4, 1), False)])
def test_a_glaring_imbalance_takes_only_a_glance_to_confirm(then, moves):
    balance, leases, rooms = Balance(20, False), [(0, 10), (1, 10)], {0: 20, 1: 20}
    loads, now, verdicts = [(0, 0.0), (0, 0.0)], 0.0, []
    for seconds, costs in [(0.2, (1, 1)), (0.6, (1, 4)), (0.15, then)]:
        windows, now = seconds / max(costs), now + seconds
        loads = [(n + 1e6 * windows, t + windows * cost) for (n, t), cost in zip(loads, costs, strict=True)]
        verdicts.append(
            balance.review(Pace(time=now, seconds=now, loads=loads), leases, rooms, math.inf, 0.3)
        )
    assert verdicts == [False, False, moves]


def test_heavy_units_are_shared_out():
    assert settle([1, 1], [4] * 4 + [1] * 12)[-1] in ({0: 3, 1: 13}, {0: 4, 1: 12})


@pytest.mark.parametrize(("uses_all", "shares"), [(False, {0: 4, 2: 4}), (True, {0: 4, 1: 1, 2: 3})])
def test_a_hopeless_core_is_left_out_unless_it_was_asked_for(uses_all, shares):
    found = settle([1, 0.1, 1], [1] * 8, uses_all)[1]
    assert sorted(found.values()) == sorted(shares.values()) and found.get(1) == shares.get(1)


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from([0.01, 0.3, 1, 2]), min_size=2, max_size=5),
    st.lists(st.sampled_from([0.001, 1, 1, 50]), min_size=5, max_size=16),
    st.booleans(),
    st.integers(8, 16),
)
def test_every_unit_is_placed_within_the_room_that_there_is(speeds, weights, uses_all, room):
    for shares in settle(speeds, weights, uses_all, room):
        assert (
            sum(shares.values()) == len(weights) and 0 < min(shares.values()) <= max(shares.values()) <= room
        )
        assert len(shares) == len(speeds) or not uses_all


class Plodder(aurora.LP):
    def on_start(self):
        self.send(self.id, 1.0)

    def on_event(self):
        time.sleep(float(os.environ.get("PLOD_SECONDS", 0)))
        self.send(self.id, 1.0)


def test_a_slow_client_does_less_of_a_real_run(lab, monkeypatch):
    model, clients = single(Plodder, 16), []
    expected = aurora.run(model, 200, workers=0).digest
    lab.up()
    for seconds in ("0.001", "0.01"):
        monkeypatch.setenv("PLOD_SECONDS", seconds)
        clients.append(lab.start("a2client", keys="Cores = 1"))
    eventually(lambda: len(lab.status()["clients"]) == 2)
    assert aurora.submit(model, 200, workers=2).result().digest == expected
    for client in clients:
        client.send_signal(signal.SIGINT)
        client.wait()
    fast, slow = (int(re.search(r"events processed: (\d+)", each.said())[1]) for each in clients)
    assert fast + slow == 16 * 199 and fast > 2 * slow
