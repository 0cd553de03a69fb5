"""Rounds among the leases of one client."""

import itertools

import pytest
from models import answer, town
from simulated import Grid

import aurora
from aurora.host import board
from aurora.host.board import PLACE_BYTES, Board
from aurora.host.simulator import Weather
from aurora.protocol.messages import Exchange
from aurora.services import rounds, sharing

RUN = {"until": 400.0, "seed": 5, "sample_every": 25, "sync": "conservative"}


@pytest.fixture(scope="module")
def expected():
    return answer(aurora.run(town(), workers=0, **RUN))


def grid_of(*clients, **offer):
    """With the posts to its message store."""
    grid, posts = Grid(0, weather=Weather(0.001)), []
    for cores in clients:
        grid.add_client(cores, **offer)
    grid.on(Exchange, posts.append)
    return grid, posts


@pytest.mark.parametrize(
    ("clients", "can_huddle", "huddles"), [([3], True, True), ([2, 1], True, False), ([3], False, False)]
)
def test_leases_on_one_client_seldom_need_the_store(expected, clients, can_huddle, huddles):
    grid, posts = grid_of(*clients, can_huddle=can_huddle)
    result = grid.run(town(), workers=3, **RUN)
    assert answer(result) == expected
    assert (len(posts) < result.stats["rounds"]) == huddles


def test_real_workers_huddle(expected, monkeypatch):
    laps, close_round = [], rounds.Rounds.close_round

    def spy(self, posts, now):
        laps.append({post.laps for post in posts})
        return close_round(self, posts, now)

    monkeypatch.setattr(rounds.Rounds, "close_round", spy)
    assert answer(aurora.run(town(), workers=3, **RUN)) == expected
    assert {len(each) for each in laps} == {1} and max(map(max, laps)) > 0


def test_what_does_not_fit_on_the_board_goes_by_the_store(expected, monkeypatch):
    pin, calls, bulk = Board.pin, itertools.count(), {9: bytes(PLACE_BYTES)}

    def pin_more(self, place, stamp, note, blocks):
        return pin(self, place, stamp, note, blocks | bulk if note and next(calls) % 7 == 0 else blocks)

    monkeypatch.setattr(Board, "pin", pin_more)
    grid, posts = grid_of(2)
    result = grid.run(town(), workers=2, **RUN)
    assert answer(result) == expected
    assert result.stats["rounds"] / 10 < len(posts) / 2 < result.stats["rounds"] - 10


def test_a_later_run_takes_nothing_from_the_notes_of_an_earlier_one():
    grid, _ = grid_of(2)
    for seed in range(4):
        run = RUN | {"until": 6.0, "seed": seed}
        result = grid.run(town(), run_id=f"run{seed}", workers=2, **run)
        assert answer(result) == answer(aurora.run(town(), workers=0, **run))


@pytest.mark.parametrize("victim", [0, 1, 2])
def test_the_lease_that_a_huddle_waits_for_is_named(expected, victim):
    grid, _ = grid_of(3)
    task = grid.submit(town(), workers=3, **RUN)
    grid.run_to(40)
    grid.simulator.pause([f"client0/{victim}"], 2.5)
    grid.run_for(2)
    assert f" on client0/{victim}: still in one window" in grid.survey().runs[0].held_back_by
    assert answer(grid.wait(task)) == expected


def test_a_run_that_spreads_stays_on_one_client_if_it_can():
    grid, _ = grid_of(2, 3, 1)
    grid.run_for(1)
    clients = sorted(grid.cores["proxy"].master.term.roster.clients.values(), key=lambda each: each.name)
    clients[1].slots[2].run = "run"
    sharing.share([claim := sharing.Claim("run", clients, 3, 8, 0, True)])
    assert set(claim.rooms) == set(clients[1].slots)


@pytest.mark.parametrize(("wanted", "speed", "stays"), [(2, 0.9, True), (2, 0.2, False), (1, 0.9, False)])
def test_a_run_that_shrinks_keeps_one_client_unless_that_is_slow(wanted, speed, stays):
    grid, _ = grid_of(1, 2, 1)
    grid.run_for(1)
    clients = list(grid.cores["proxy"].master.term.roster.clients.values())
    speeds = {slot: speed if len(each.slots) == 2 else 1.0 for each in clients for slot in each.slots}
    for slot in speeds:
        slot.run = "run"
    sharing.share([claim := sharing.Claim("run", clients, wanted, 8, 0, True, speeds)])
    assert [len(slot.client.slots) == 2 for slot in claim.rooms] == [stays] * wanted


def test_a_client_that_can_have_no_board_does_without(expected, monkeypatch):
    monkeypatch.setattr(board, "size_for", lambda _: -1)
    assert answer(aurora.run(town(), workers=2, **RUN)) == expected


def test_a_note_counts_only_when_all_of_it_is_there():
    before = bytearray(PLACE_BYTES)
    Board(before, 0.0).pin(0, b"stamp 1", b"old note", {1: b"old block"})
    after = bytearray(before)
    Board(after, 0.0).pin(0, b"stamp 2", b"new note", {1: b"new block"})
    assert Board(after, 0.0).read(0, b"stamp 2", 1, False) == (b"new note", b"new block")
    assert Board(after, 0.0).read(0, b"stamp 2", 2, False) == (b"new note", b"")
    ends = itertools.chain(range(100), range(-100, 0))
    changed = [at for at in ends if before[at] != after[at]]
    assert len(changed) > 10
    for at in changed:
        torn = bytearray(after)
        torn[at] = before[at]
        assert Board(torn, 0.0).read(0, b"stamp 2", 1, False) is None
