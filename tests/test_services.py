"""Stores, proxies and the broker: spreading, replication and taking over, in the seeded simulator."""

import itertools
from collections import Counter

import pytest
import ring
from models import answer, single, town
from simulated import SERVICES, Grid

import aurora
from aurora.grid.request import check
from aurora.grid.result import Collector
from aurora.kernel.budget import Budget
from aurora.protocol import blobs
from aurora.protocol.core import Core
from aurora.protocol.messages import (
    Briefing,
    Council,
    Exchange,
    Forget,
    Get,
    Open,
    Refused,
    Relay,
    Remove,
    Replicate,
    Retain,
    Role,
    Submit,
    Window,
)
from aurora.protocol.runs import MIB, LeaseId, Needs
from aurora.services.state_store import StateStore

RUN = {"until": 150.0, "seed": 5, "sample_every": 2.5}


@pytest.fixture(scope="module")
def expected():
    return answer(aurora.run(town(), workers=0, **RUN))


@pytest.fixture(autouse=True)
def many_cuts(monkeypatch):
    monkeypatch.setattr(Budget, "learn", lambda budget, *_: setattr(budget, "handlers", 20))
    monkeypatch.setattr("aurora.services.conductor.CUT_SECONDS", 0.5)
    monkeypatch.setattr("aurora.services.conductor.CUT_SHARE", 1.0)


def grid_of(clients=2, **services):
    grid = Grid(clients, services={name: {} for name in SERVICES} | services)
    grid.run_for(1)
    return grid


def under_way(grid, **arguments):
    task = grid.submit(town(), workers=2, **RUN | arguments)
    grid.run_to(40)
    return task


def units_on(grid, store):
    return {int(key.split("/")[6]) for key in grid.disks[store].items if "/state/" in key}


def forget(grid, name, **options):
    submitter, grid.submitter = grid.submitter, type(grid.submitter)("broker")
    grid.simulator.add("submitter2", grid.submitter, Role.SERVICE)
    task = grid.submitter.spawn(grid.submitter.ask(Forget(name), **options))
    grid.simulator.flush("submitter2")
    grid.submitter = submitter
    return grid.wait(task)


ALONE = {"replication_seconds": 0}


def test_units_are_spread_over_state_stores_within_their_memory(expected):
    grid = grid_of(
        states=ALONE | {"capacity_bytes": 5 * MIB},
        states2=ALONE | {"capacity_bytes": 99 * MIB},
        states3=ALONE | {"capacity_bytes": 99 * MIB, "is_backup": True},
    )
    task = under_way(grid, units=8, needs=Needs(unit_bytes=MIB))
    assert [units_on(grid, name) for name in ("states2", "states", "states3")] == [
        set(range(6)),
        {6, 7},
        set(),
    ]
    grid.lose_client("client0")
    assert answer(grid.wait(task)) == expected


def test_storage_is_reserved_at_upload():
    grid, needs = grid_of(0, states={"capacity_bytes": 20 * MIB}), Needs(unit_bytes=MIB)
    grid.upload(check(town(), units=6, needs=needs).job(1, 1), "first")
    assert grid.survey().stores[0].reserved_bytes // MIB == 12
    with pytest.raises(aurora.GridError, match=r"needs 12\.0 MiB in the state stores.* have 8\.0 MiB free"):
        grid.upload(check(town(), units=6, needs=needs).job(1, 1), "second")
    grid.ask(Remove("first"))
    grid.upload(check(town(), units=6, needs=needs).job(1, 1), "second")
    assert [run.id for run in grid.survey().runs] == ["second"]


def test_a_backup_is_a_primary_only_when_there_are_too_few(expected):
    grid = grid_of(states={"is_backup": True}, messages={"is_backup": True})
    assert answer(grid.run(town(), workers=2, **RUN)) == expected


def test_leases_are_spread_over_message_stores_within_their_memory(expected):
    small, carried, largest = {"capacity_bytes": 4000}, Counter(), Counter()
    grid = grid_of(3, messages=small, messages2=small, messages3={"is_backup": True})

    def weigh(sender, _, envelope):
        if isinstance(envelope.message, Window):
            size = sum(map(len, envelope.message.inputs.values()))
            carried[sender], largest[sender] = carried[sender] + size, max(largest[sender], size)

    grid.simulator.eavesdrop = weigh
    assert answer(grid.run(town(), workers=3, **RUN)) == expected
    assert carried.keys() == {"messages", "messages2"}
    assert min(carried.values()) > 10_000
    # Two leases' inputs, for this round and the last.
    assert 4 * max(largest.values()) <= 4000


def test_a_backup_message_store_takes_over(expected):
    grid = grid_of(messages2={"is_backup": True})
    task = under_way(grid)
    grid.simulator.crash("messages")
    assert answer(grid.wait(task)) == expected


def test_a_message_stores_waittime_paces_the_cuts_that_save_its_messages():
    grids = grid_of(), grid_of(messages={"replication_seconds": 0.05})
    usual, hurried = (grid.run(town(), workers=2, **RUN).stats["cuts"] for grid in grids)
    assert hurried > 1.5 * usual


@pytest.mark.parametrize("second", [{}, {"is_backup": True}])
@pytest.mark.parametrize("victim", ["states", "states2"])
def test_either_state_store_may_go_for_good(expected, second, victim):
    grid = grid_of(states2=second)
    task = under_way(grid)
    grid.simulator.crash(victim)
    assert answer(grid.wait(task)) == expected


def test_a_late_store_is_filled_and_can_then_be_the_only_one(expected):
    grid = grid_of()
    task = under_way(grid)
    for old, new in itertools.pairwise(["states", "states2", "states3"]):
        grid.start(new, is_backup=True)
        grid.run_for(4)
        grid.simulator.crash(old)
    assert answer(grid.wait(task)) == expected


def test_a_stores_waittime_paces_replication_and_zero_turns_it_off(expected):
    grid, times = grid_of(states2={"is_backup": True, "replication_seconds": 3.0}), []
    grid.simulator.eavesdrop = lambda sender, _, sent: (
        sender == "states2" and isinstance(sent.message, Get) and times.append(grid.simulator.now)
    )
    assert answer(grid.run(town(), workers=2, **RUN)) == expected
    gaps = [later - earlier for earlier, later in itertools.pairwise(times) if later - earlier > 0.5]
    assert len(gaps) > 1
    assert min(gaps) > 2.5

    grid = grid_of(states=ALONE, states2={"is_backup": True})
    assert grid.run(town(), workers=2, **RUN).stats["cuts"] > 3
    assert not grid.disks["states2"].sizes("blob/")


def test_a_damaged_checkpoint_is_read_from_the_backup(expected):
    grid = grid_of(states2={"is_backup": True})
    task, disk = under_way(grid), grid.disks["states"]
    grid.lose_client("client0")
    grid.run_for(1)
    for key in (key for key in disk.items if "/state/" in key):
        disk.items[key] = disk.items[key][:-1] + b"?"
    assert answer(grid.wait(task)) == expected


def test_a_run_waits_for_its_only_store_and_fails_once_that_is_known_to_be_gone():
    grid = grid_of()
    task = under_way(grid)
    grid.simulator.crash("states")
    grid.run_for(100)
    assert "its state store states; if that is gone for good, run `aurora forget states`" in grid.notices[-1]
    forget(grid, "states")
    with pytest.raises(
        aurora.GridError, match="states is gone, with the only copy of its package and results"
    ):
        grid.wait(task)


def test_a_store_that_comes_back_empty_is_known_to_be_gone():
    grid = grid_of(states=ALONE, states2=ALONE)
    task = under_way(grid, units=8)
    victim = next(name for name in ("states", "states2") if 7 in units_on(grid, name))
    grid.wipe(victim)
    with pytest.raises(aurora.GridError, match="only copy of the checkpoints of units 4 to 7"):
        grid.wait(task)


@pytest.mark.parametrize("what", ["disk", "Memory"])
def test_a_full_store_holds_the_run_back_and_says_so(expected, what):
    grid = grid_of()
    task, disk, alive = under_way(grid), grid.disks["states"], grid.cores["states"].alive
    disk.capacity_bytes, alive.capacity_bytes = (0, 0) if what == "disk" else (1e12, 1)
    grid.run_for(60)
    assert not task.is_done
    assert "room in the state store states, which is full" in grid.notices[-1]
    disk.capacity_bytes, alive.capacity_bytes = 1e12, 0
    result = grid.wait(task)
    assert (answer(result), result.stats["replays"]) == (expected, 0)


def test_a_longer_run_needs_no_more_storage_but_for_its_records(monkeypatch):
    # So that the short run fills its chronicle too.
    for name in ("MOST_SAMPLES", "MOST_LINES"):
        monkeypatch.setattr(f"aurora.services.chronicler.{name}", 4)

    def peak(until):
        grid, most = grid_of(states2={}, proxy2={}), 0
        task = grid.submit(single(ring.Ring, 8), workers=2, until=until)
        while not task.is_done:
            grid.run_for(0.05)
            sizes = sum(len(value) for disk in grid.disks.values() for value in disk.items.values())
            most = max(most, sizes + 100 * sum(len(core._timed) for core in grid.cores.values()))
        return most

    assert peak(4000) < 1.2 * peak(400)


def test_a_removed_run_is_freed_on_a_store_that_was_away():
    grid = grid_of(states2={})
    grid.submitter.cancel(under_way(grid))
    assert grid.disks["states2"].sizes("blob/")
    grid.simulator.crash("states2")
    grid.ask(Remove("run"))
    grid.run_for(100)
    grid.start("states2")
    grid.run_for(3)
    assert not any(disk.sizes("blob/") or disk.sizes("drop/") for disk in grid.disks.values())


def test_a_forgotten_store_that_returns_is_freed_with_the_run(expected, monkeypatch):
    monkeypatch.setattr("aurora.services.uploads.ABANDONED_SECONDS", 5.0)
    grid = grid_of(states2={})
    task = under_way(grid)
    grid.simulator.crash("states2")
    grid.run_for(5)
    forget(grid, "states2")
    assert answer(grid.wait(task)) == expected
    grid.ask(Remove("run"))
    assert grid.disks["states2"].sizes("blob/")
    grid.start("states2")
    grid.run_for(3)
    assert not any(disk.sizes("blob/") or disk.sizes("drop/") for disk in grid.disks.values())


def standby_of(grid):
    return ({"proxy", "proxy2"} - {grid.master()}).pop()


@pytest.mark.parametrize(("beat_seconds", "least", "most"), [(0.5, 2.5, 5), (0.1, 0.5, 2), (3.0, 15, 25)])
def test_a_standby_takes_over_after_six_missed_heartbeats(expected, beat_seconds, least, most):
    grid, posts = grid_of(broker={"beat_seconds": beat_seconds}, proxy2={}), []
    grid.run_for(3 * beat_seconds)
    task = under_way(grid)
    grid.simulator.crash(grid.master())
    lost_at = grid.simulator.now
    grid.on(Exchange, lambda post: post.round == 0 and posts.append(post))
    grid.simulator.run(lambda: posts)
    assert least < grid.simulator.now - lost_at < most
    assert answer(grid.wait(task)) == expected


def test_an_acknowledged_upload_survives_its_master_and_its_store_at_once(expected):
    grid, request = grid_of(0, proxy2={}, states2={"is_backup": True}), check(town(), **RUN)
    grid.upload(request.job(1, 1))
    grid.simulator.crash(grid.master())
    grid.simulator.crash("states")
    grid.add_client()
    following = grid.submitter.follow("run", Collector(request.report, None), grid.progress.append)
    assert answer(grid.wait(grid.begin(following))) == expected


def test_an_upload_that_its_master_never_acknowledged_runs_under_the_heir(expected):
    grid = grid_of(proxy2={}, states=ALONE, states2=ALONE)
    master, request = grid.master(), check(town(), workers=2, units=8, **RUN)
    others = ("broker", standby_of(grid))
    grid.on(Submit, lambda _: grid.simulator.severed.update((master, each) for each in others))
    grid.upload(request.job(2, 2))
    assert grid.master() != master
    following = grid.submitter.follow("run", Collector(request.report, None), grid.progress.append)
    assert answer(grid.wait(grid.begin(following))) == expected


def test_a_deposed_master_commits_nothing(expected):
    grid, frees = grid_of(proxy2={}), []
    task, old, new = under_way(grid, until=600.0), grid.master(), standby_of(grid)
    # It and all the clients are cut off from the broker, so they carry on together.
    cut_off = [old, "client0", "client1", "states", "messages"]
    grid.simulator.severed = {(each, "broker") for each in cut_off}
    grid.simulator.run(lambda: grid.cores[new].master)
    grid.run_for(0.5)
    keeper = next(iter(grid.cores[old].master._runs.values())).keeper
    published = keeper.chunks
    grid.on(Retain, frees.append)
    grid.run_for(20)
    assert (keeper.chunks, keeper.outcome, frees) == (published, None, [])
    grid.simulator.severed = set()
    assert grid.wait(task).digest == aurora.run(town(), workers=0, **RUN | {"until": 600.0}).digest


@pytest.mark.parametrize("others", [{}, {"proxy2": {}}])
def test_a_run_finishes_while_the_broker_is_away(expected, others):
    grid = grid_of(**others)
    task = under_way(grid)
    grid.simulator.crash("broker")
    grid.lose_client("client0")
    assert answer(grid.wait(task)) == expected


@pytest.mark.parametrize("how", ["start", "wipe"])
def test_a_restarted_broker_never_reuses_an_epoch(expected, how):
    grid, epochs = grid_of(proxy2={}), []
    grid.on(Open, lambda plan: plan.epoch in epochs[-1:] or epochs.append(plan.epoch))
    task = under_way(grid)
    for name in ("proxy", "proxy2"):
        grid.start(name)
    getattr(grid, how)("broker")
    assert answer(grid.wait(task)) == expected
    assert len(epochs) > 1
    assert epochs == sorted(set(epochs))


def test_a_new_proxy_does_not_displace_one_with_runs_when_the_broker_has_forgotten(expected):
    grid = grid_of()
    task = under_way(grid)
    grid.simulator.crash("proxy")
    grid.simulator.pause(["submitter"], 12)
    grid.wipe("broker")
    grid.start("proxy2")
    grid.run_for(8)
    grid.start("proxy")
    assert answer(grid.wait(task)) == expected


def test_the_broker_relays_replication_at_the_pace_that_is_set():
    grid, times, direct = grid_of(proxy={"replication_seconds": 2.0}), [], []
    grid.start("proxy2")
    grid.simulator.eavesdrop = lambda sender, _, sent: (
        sender == "proxy"
        and (
            times.append(grid.simulator.now)
            if isinstance(sent.message, Relay)
            else isinstance(sent.message, Replicate) and direct.append(sent)
        )
    )
    grid.run(town(), workers=2, **RUN)
    assert len(times) > 3
    assert min(later - earlier for earlier, later in itertools.pairwise(times)) >= 2
    assert not direct
    assert grid.disks["proxy2"].sizes("chunk/") == grid.disks["proxy"].sizes("chunk/") != {}


def test_without_replication_only_the_master_itself_can_go_on(expected):
    grid = grid_of(proxy=ALONE)
    grid.start("proxy2")
    task = under_way(grid)
    grid.simulator.crash("proxy")
    grid.run_for(30)
    assert grid.notices[-1] == "Waiting: the master proxy, proxy, does not answer"
    assert not grid.disks["proxy2"].sizes("run/")
    grid.start("proxy")
    result = grid.wait(task)
    assert answer(result) == expected
    assert result.stats["cuts"] > 3


def test_a_forgotten_master_makes_way_for_any_proxy(expected):
    grid = grid_of()
    assert isinstance(forget(grid, "proxy", of_broker=True), Refused)
    grid.simulator.crash("proxy")
    grid.start("proxy2")
    grid.run_for(10)
    assert grid.master() == "proxy"
    forget(grid, "proxy", of_broker=True)
    assert answer(grid.run(town(), **RUN)) == expected


def test_aliases_replace_the_addresses_that_services_give(expected):
    grid = Grid(0, services={"broker": {"aliases": {"inner": "outer"}}})
    councils = []
    grid.on(Council, councils.append)
    # Each is reached at its outer address, and knows only its inner one.
    for seat, port, options in (
        ("proxy", 1, {"aliases": {"inner": "outer"}}),
        ("states", 2, {}),
        ("messages", 3, {}),
    ):
        grid.start(seat, f"tcp://inner:{port}", **options)
        grid.simulator.crash(f"tcp://inner:{port}")
        grid.simulator.add(f"tcp://outer:{port}", grid.cores[seat], Role.SERVICE, grid.disks[seat])
    grid.add_client()
    assert answer(grid.run(town(), **RUN)) == expected
    assert councils[-1].master.address == "tcp://outer:1"


def test_a_message_store_that_restarts_at_its_address_is_not_taken_for_two(expected):
    grid = grid_of(3)
    grid.start("messages")
    grid.run_for(0.5)
    assert answer(grid.run(town(), workers=3, **RUN)) == expected


@pytest.mark.parametrize("store", ["states", "messages"])
@pytest.mark.parametrize("is_at_once", [True, False])
def test_a_client_that_cannot_reach_a_store_is_set_aside(expected, store, is_at_once):
    grid = grid_of()
    task = grid.submit(town(), workers=2, **RUN) if is_at_once else under_way(grid)
    grid.simulator.severed.add(("client0/0", store))
    grid.simulator.run(lambda: grid.cores["proxy"].master._overview().runs[0].unfit)
    assert grid.survey().runs[0].unfit == {"client0": f"cannot reach the store at {store}"}
    assert answer(grid.wait(task)) == expected


def test_results_wait_while_the_broker_and_a_standby_are_both_away(expected):
    grid = grid_of(proxy2={})
    task = under_way(grid)
    grid.simulator.crash("broker")
    grid.simulator.crash(standby_of(grid))
    grid.run_for(30)
    assert "a standby proxy to take its changes" in grid.notices[-1]
    grid.start("broker")
    assert answer(grid.wait(task)) == expected


def test_a_fetch_does_not_go_on_into_another_history():
    grid = grid_of(0, proxy2={})
    task, master, standby = grid.submit(town(), workers=2, **RUN), grid.master(), standby_of(grid)
    grid.simulator.crash(standby)
    grid.add_client()
    grid.run_to(80)
    grid.simulator.crash(master)
    grid.start(standby)
    grid.run_for(4)
    forget(grid, master, of_broker=True)
    with pytest.raises(aurora.GridError, match="had published part of run is lost"):
        grid.wait(task)


def test_the_ledger_reaches_a_standby_in_batches_of_any_size(expected, monkeypatch):
    monkeypatch.setattr("aurora.services.replication.BATCH_BYTES", 1)
    grid = grid_of(proxy2={})
    task = under_way(grid)
    grid.simulator.crash(grid.master())
    assert answer(grid.wait(task)) == expected


def test_an_upload_to_a_full_disk_is_refused():
    grid = grid_of()
    grid.disks["states"].capacity_bytes = 0
    with pytest.raises(aurora.GridError, match=r"they have 0\.0 MiB free"):
        grid.submit(town(), **RUN)


def test_an_upload_that_is_abandoned_across_a_failover_is_freed():
    grid = grid_of(0, proxy2={})
    grid.begin(grid.submitter.submit("token", "run", check(town()).job(1, 1)))
    grid.simulator.run(lambda: grid.disks["states"].sizes("blob/"))
    grid.simulator.crash("submitter")
    grid.run_for(1)
    grid.simulator.crash(grid.master())
    grid.run_for(610)
    assert not grid.disks["states"].sizes("blob/")


@pytest.mark.parametrize("kind", ["package", "state", "result"])
@pytest.mark.parametrize("is_restarted", [False, True])
def test_what_a_client_writes_for_no_run_is_freed(kind, is_restarted):
    grid, client = grid_of(0), Core()
    blob = blobs.describe(LeaseId("unknown", 1, 0), 0, kind, 0, b"data")
    task = client.spawn(blobs.upload(client, "states", blob, b"data"))
    grid.simulator.add("client", client, Role.CLIENT)
    grid.wait(task)
    if is_restarted:
        grid.start("states")
    grid.run_for(3)
    assert not any(disk.sizes("blob/") or disk.sizes("drop/") for disk in grid.disks.values())


def test_a_store_that_misses_the_masters_word_keeps_its_part_of_a_run(expected, monkeypatch):
    grid = grid_of(states=ALONE, states2=ALONE)
    handle = StateStore.handle
    monkeypatch.setattr(
        StateStore,
        "handle",
        lambda store, sent, caller: None if isinstance(sent, Retain) else handle(store, sent, caller),
    )
    task = under_way(grid, units=8)
    assert any(grid.cores[name].report().strays for name in ("states", "states2"))
    grid.lose_client("client0")
    assert answer(grid.wait(task)) == expected


def test_a_master_that_lacks_the_ledger_frees_nothing():
    grid = grid_of(states=ALONE, states2=ALONE)
    grid.submitter.cancel(under_way(grid, units=8))
    grid.simulator.crash("proxy")
    grid.wipe("broker")
    grid.start("proxy2")
    grid.run_for(20)
    assert grid.master() == "proxy2"
    assert units_on(grid, "states") | units_on(grid, "states2") == set(range(8))


def test_a_client_is_not_told_again_of_its_earlier_runs():
    grid, sizes = grid_of(1), []
    grid.on(Briefing, lambda briefing: sizes.append(len(briefing.credits or {})))
    events = 0
    for number in range(3):
        events += grid.run(town(), run_id=f"run {number}", until=5.0).events
        grid.run_for(2)
    assert max(sizes) == 1
    assert sum(totals.events for totals in grid.cores["client0"].credits.values()) == events
