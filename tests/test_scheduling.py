"""Which clients get which work, in the seeded simulator."""

import itertools
from collections import Counter

import pytest
import ring
from mayhem import Errands, Witness
from models import answer, single, town
from simulated import SERVICES, Grid, Library

import aurora
from aurora.grid.request import check
from aurora.grid.result import Collector
from aurora.grid.tasks import TaskRequest
from aurora.host.simulator import Weather
from aurora.kernel.budget import Budget
from aurora.kernel.engine import Engine
from aurora.kernel.faults import Failed, Fault
from aurora.kernel.work import ErrandFailed
from aurora.model.tasks import Tasks
from aurora.protocol.messages import Assignment, CutSaved, Exchange, Remove
from aurora.protocol.runs import MIB, Needs, Totals

RUN = {"until": 150.0, "seed": 5, "warmup": 10.0, "sample_every": 2.5, "trace": [1, 12]}


@pytest.fixture(scope="module")
def expected():
    return answer(aurora.run(town(), workers=0, **RUN))


@pytest.fixture(autouse=True)
def short_windows(monkeypatch):
    monkeypatch.setattr(Budget, "learn", lambda budget, *_: setattr(budget, "handlers", 20))


def with_proxy(**options):
    return {name: options if name == "proxy" else {} for name in SERVICES}


def tasks(grid, count, run_id="run", workers=None, **needs):
    grid.upload(TaskRequest(Tasks(count, None, [], [], {}), Needs(**needs), workers).standing_job(), run_id)
    return grid.begin(grid.submitter.follow(run_id, Witness(), grid.progress.append))


def test_push_and_pull_clients_share_a_run_on_all_their_cores(expected):
    grid, routes = Grid(0), set()
    grid.add_client(cores=2)
    grid.add_client(cores=2, is_push=True)
    grid.simulator.eavesdrop = lambda sender, peer, sent: (
        sender == "proxy" and isinstance(sent.message, Assignment) and sent.message.lease and routes.add(peer)
    )
    result = grid.run(town(), workers=4, **RUN)
    assert (answer(result), result.stats["clients_used"]) == (expected, 4)
    # The pull client is told along its own connection, and the push client is dialled.
    assert {peer if isinstance(peer, str) else peer.split(b"#")[0] for peer in routes} == {
        b"client0",
        "client1",
    }


def test_a_push_client_that_cannot_be_dialled_pulls(expected):
    grid = Grid(0)
    name = grid.add_client(is_push=True)
    object.__setattr__(grid.cores[name].options, "address", "nowhere")
    assert answer(grid.run(town(), **RUN)) == expected


@pytest.mark.parametrize(("is_push", "least"), [(True, 9), (False, 0)])
def test_leases_are_pushed_at_the_pace_that_is_set(is_push, least):
    grid = Grid(0, services=with_proxy(push_seconds=3.0))
    grid.add_client(is_push=is_push, library=Errands())
    grid.wait(tasks(grid, 4))
    assert least < grid.simulator.now < least + 7


@pytest.mark.parametrize(("sweep_seconds", "least", "most"), [(0.25, 2.5, 5), (20.0, 15, 25)])
def test_a_dead_clients_units_run_elsewhere_after_the_next_sweep(sweep_seconds, least, most):
    grid, posts = Grid(2, services=with_proxy(sweep_seconds=sweep_seconds)), []
    grid.submit(town(), workers=2, **RUN)
    grid.run_to(10)
    grid.lose_client("client0")
    lost_at = grid.simulator.now
    grid.on(Exchange, lambda post: post.round == 0 and posts.append(post))
    grid.simulator.run(lambda: posts)
    assert least < grid.simulator.now - lost_at < most


def test_a_polite_exit_loses_nothing(expected):
    grid = Grid(2)
    task = grid.submit(town(), workers=2, **RUN)
    grid.run_to(30)
    grid.cores["client0"].is_leaving = True
    grid.simulator.run(lambda: grid.cores["client0"].may_go)
    grid.lose_client("client0")
    result = grid.wait(task)
    assert (answer(result), result.stats["replays"], result.stats["leases_lost"]) == (expected, 0, 0)


@pytest.mark.parametrize("seed", range(6))
def test_closing_totals_do_not_depend_on_placement_or_cuts(seed, monkeypatch):
    monkeypatch.setattr("aurora.services.conductor.CUT_SECONDS", [0.1, 0.7, 99][seed % 3])
    grid = Grid(0, seed, Weather(0.01, 0.02, 0.02))
    names = [grid.add_client(cores=1 + seed % 2, memory_bytes=seed // 4 * 2 * MIB) for _ in range(2)]
    task = grid.submit(
        single(ring.Ring, 8), workers=2 + seed % 2, until=100, units=8, needs=Needs(unit_bytes=MIB)
    )
    grid.run_to(40)
    grid.children["client0"].crash()
    grid.wait(task)
    grid.run_for(2)
    credits = [totals for name in names for totals in grid.cores[name].credits.values()]
    assert sum(credits, Totals()) == Totals(8 * 99, 8 * 100, 8 * 19)


def test_a_client_leaves_after_its_iterations_and_keeps_its_progress(expected):
    grid = Grid(0)
    client = grid.cores[grid.add_client(iterations=7)]
    task = grid.submit(town(), **RUN)
    grid.simulator.run(lambda: client.may_go)
    assert client.windows == 7
    assert [totals.events for totals in client.credits.values()] == [1 + 6 * 20]
    grid.add_client()
    result = grid.wait(task)
    assert (answer(result), result.stats["replays"]) == (expected, 0)


@pytest.mark.parametrize("cores", [1, 2, 4])
def test_iterations_count_tasks_over_all_cores(cores):
    grid = Grid(0)
    client = grid.cores[grid.add_client(cores, iterations=5, library=Errands())]
    tasks(grid, 20)
    grid.simulator.run(lambda: client.may_go)
    grid.run_for(5)
    assert grid.progress[-1].events == sum(client.credits.values(), Totals()).events == 5


def test_a_bound_client_serves_one_package_and_goes_when_that_is_over(expected):
    grid = Grid(0)
    client = grid.cores[grid.add_client(bound_to="mine")]
    other = grid.submit(town(), "other", **RUN)
    grid.run_for(5)
    assert not client.may_go
    assert "client0 serves only the package mine" in grid.notices[-1]
    assert answer(grid.wait(grid.submit(town(), "mine", **RUN))) == expected
    grid.run_for(1)
    assert client.may_go
    assert not other.is_done


@pytest.mark.parametrize(
    ("needs", "poor", "good", "words"),
    [
        (Needs(whetstone=500), {"whetstone": 499}, {"whetstone": 500}, "has Whetstone 499, and needs 500"),
        (Needs(dhrystone=50), {"dhrystone": 7}, {"dhrystone": 70}, "has Dhrystone 7, and needs 50"),
        (Needs(unit_bytes=9 * MIB), {"memory_bytes": 8 * MIB}, {}, "has Memory 8 MiB, and needs 9"),
        (Needs(), {"disk_bytes": 100}, {"disk_bytes": MIB}, "has Disk"),
        (
            Needs(systems=["linux-I686"]),
            {"system": "Darwin-arm64"},
            {"system": "Linux-i686"},
            "is Darwin-arm64",
        ),
        (Needs(capability="ns"), {"capability": "r"}, {"capability": "NS"}, "lacks the capability ns"),
        (
            Needs(capability="ns", version="V3"),
            {"capability": "ns", "versions": ["V2"]},
            {"capability": "ns", "versions": ["V2", "v3"]},
            "lacks version V3 of ns, and has V2",
        ),
    ],
)
def test_a_run_waits_for_a_client_that_qualifies_and_says_why(needs, poor, good, words):
    grid = Grid(0)
    poor_client = grid.cores[grid.add_client(**poor)]
    task = grid.submit(town(), until=20, needs=needs)
    grid.run_for(5)
    assert f"run needs a client that qualifies\n  client0 {words}" in grid.notices[-1]
    assert words in grid.survey().runs[0].unfit["client0"]
    grid.add_client(**good)
    assert grid.wait(task).events
    assert poor_client.windows == 0


def test_a_client_that_lacks_an_import_is_passed_over_and_tried_again(expected):
    class Lacking(Library):
        is_mended = False

        def load(self, *package):
            if not self.is_mended:
                raise Failed(Fault("it cannot be imported")) from ModuleNotFoundError(
                    "No module named 'scipy'"
                )
            return super().load(*package)

    grid, library = Grid(0), Lacking()
    grid.add_client(library=library)
    task = grid.submit(town(), **RUN)
    grid.run_for(60)
    assert "client0 cannot load it: No module named 'scipy'" in grid.notices[-1]
    library.is_mended = True
    assert answer(grid.wait(task)) == expected


@pytest.mark.parametrize(("cores", "runs"), [(1, 2), (1, 3), (2, 3), (4, 2), (3, 2)])
def test_runs_share_cores_fairly(cores, runs):
    grid, held = Grid(0), Counter()
    grid.add_client(cores, library=Errands())
    tasks(grid, 10**5, "run0")
    for number in range(1, runs):
        grid.submit(town(), f"run{number}", workers=cores)
    for _ in range(120):
        grid.run_for(0.75)
        held.update(filter(None, grid.survey().clients[0].slots))
    assert len(held) == runs
    assert min(held.values()) > 0.7 * 120 * cores / runs
    assert [run.stats.replays for run in grid.survey().runs] == [0] * runs


def test_runs_that_alternate_keep_their_answers(expected, monkeypatch):
    monkeypatch.setattr("aurora.services.conductor.TURN_SECONDS", 0.5)
    grid = Grid(1)
    first, second = (grid.submit(town(), name, **RUN) for name in ("first", "second"))
    assert answer(grid.wait(first)) == answer(grid.wait(second)) == expected
    assert first.result.stats["moves"] > 0


@pytest.fixture
def resident(monkeypatch):
    """The most units that have been in memory at once."""
    engines, most, init, close = {}, [0], Engine.__init__, Engine.close

    def opening(self, program, partition, holders, lease=0, reached=None):
        engines[self] = holders.count(lease)
        most[0] = max(most[0], sum(engines.values()))
        init(self, program, partition, holders, lease, reached)

    monkeypatch.setattr(Engine, "__init__", opening)
    monkeypatch.setattr(Engine, "close", lambda self: (engines.pop(self, 0), close(self)))
    return most


@pytest.mark.parametrize(("clients", "cores", "room"), [(1, 1, 1), (1, 1, 3), (1, 2, 2), (2, 1, 2)])
def test_units_take_turns_in_too_little_memory(expected, resident, compile, clients, cores, room):
    grid = Grid(0, weather=Weather(0.003))
    for _ in range(clients):
        grid.add_client(cores, memory_bytes=room * MIB)
    result = grid.run(town(), units=7, compile=compile, needs=Needs(unit_bytes=MIB), **RUN)
    assert answer(result) == expected
    assert result.stats["cuts"] > 0
    assert resident[0] <= clients * room


def test_a_run_spreads_to_find_memory_before_it_takes_turns(expected):
    grid, shifts = Grid(0), set()
    for room in (1, 2, 4):
        grid.add_client(memory_bytes=room * MIB)
    grid.run_for(2)
    grid.on(Assignment, lambda sent: sent.lease and shifts.add(sent.lease.work.shifts))
    assert answer(grid.run(town(), units=7, needs=Needs(unit_bytes=MIB), **RUN)) == expected
    assert shifts == {1}


def test_units_that_wait_their_turn_need_disk(expected):
    grid = Grid(0, weather=Weather(0.003))
    grid.add_client(memory_bytes=MIB, disk_bytes=5 * MIB)
    task = grid.submit(town(), units=7, needs=Needs(unit_bytes=MIB), **RUN)
    grid.run_for(4)
    assert "Memory and Disk can hold its 7 units" in grid.notices[-1]
    grid.add_client(memory_bytes=MIB, disk_bytes=5 * MIB)
    assert answer(grid.wait(task)) == expected


def test_a_worker_past_its_deadline_loses_the_lease(expected):
    grid = Grid(2)
    task = grid.submit(town(), workers=2, sync="conservative", needs=Needs(deadline_seconds=10), **RUN)
    grid.run_to(30)
    grid.simulator.pause(["client0/0"], 1e6)
    grid.run_for(9)
    assert grid.survey().runs[0].stats.leases_lost == 0
    result = grid.wait(task)
    assert (answer(result), result.stats["leases_lost"]) == (expected, 1)


def test_a_task_that_always_passes_its_deadline_fails_alone():
    class Stalling(Library):
        class errand(Errands.errand):
            def poll(self):
                return None if self.unit == 2 else super().poll()

    grid = Grid(0)
    grid.add_client(library=Stalling())
    with pytest.raises(
        aurora.GridError, match="unit 2 failed 3 times; last, it ran past its Deadline of 5 s"
    ):
        grid.wait(tasks(grid, 6, deadline_seconds=5))
    assert grid.progress[-1].events == 5


def test_a_broken_client_is_set_aside_and_tried_again_later():
    tries = []

    class Broken(Library):
        def errand(self, unit):
            tries.append(grid.simulator.now)
            raise ErrandFailed("its licence has expired")

    grid = Grid(0)
    grid.add_client(library=Broken())
    grid.add_client(library=Errands())
    assert grid.wait(tasks(grid, 400))["leases_lost"] == len(tries) > 1
    assert all(later - earlier > 5 for earlier, later in itertools.pairwise(tries))


def test_twenty_evictions_fail_nothing_and_cuts_keep_pace(expected, monkeypatch):
    monkeypatch.setattr("aurora.services.conductor.CUT_SECONDS", 1000.0)
    grid, name, evictions = Grid(0), None, 0
    task = grid.submit(town(), **RUN | {"until": 300.0})
    while not task.is_done:
        name, evictions = grid.add_client(), evictions + 1
        grid.run_for(1.5)
        grid.cores[name].leave()
        grid.simulator.flush(name)
        grid.lose_client(name)
    assert 20 < evictions < 100
    assert task.result.digest == aurora.run(town(), workers=0, **RUN | {"until": 300.0}).digest


def test_ten_thousand_units_are_cut_and_moved():
    grid, cuts = Grid(2), []
    grid.on(CutSaved, cuts.append)
    model, needs = single(ring.Ring, 10_000), Needs(unit_bytes=1)
    task = grid.submit(model, workers=2, units=10_000, until=1.5, needs=needs)
    grid.simulator.run(lambda: cuts)
    grid.cores["client0"].is_leaving = True
    assert grid.wait(task).digest == aurora.run(model, 1.5, workers=0).digest
    assert len(cuts[0].states) == 5000
    grid.ask(Remove("run"))


def test_a_run_that_cannot_fit_keeps_nobody_waiting(expected):
    grid = Grid(0)
    grid.add_client(memory_bytes=MIB, disk_bytes=2 * MIB)
    grid.submit(town(), "large", units=7, needs=Needs(unit_bytes=MIB), **RUN)
    assert answer(grid.run(town(), **RUN)) == expected


def test_runs_that_each_need_all_the_memory_take_turns(expected):
    grid = Grid(0, weather=Weather(0.003))
    for _ in range(2):
        grid.add_client(memory_bytes=2 * MIB, disk_bytes=MIB)
    runs = [grid.submit(town(), name, units=4, needs=Needs(unit_bytes=MIB), **RUN) for name in "ab"]
    assert [answer(grid.wait(run)) for run in runs] == [expected] * 2


def test_a_run_on_a_full_store_gives_way(expected):
    grid = Grid(1, services={name: {} for name in SERVICES} | {"states": {"replication_seconds": 0}})
    grid.submit(town(), "held", **RUN)
    grid.run_to(30)
    grid.disks["states"].capacity_bytes = 0
    grid.start("states2")
    grid.run_for(4)
    assert answer(grid.run(town(), **RUN)) == expected


@pytest.mark.parametrize(
    ("workers", "offered", "taken"),
    [(None, 1, {"a": 2, "b": 1}), (4, 1, {"a": 3, "b": 1}), (None, 3, {"a": 3, "b": 1})],
)
def test_a_run_takes_no_more_of_a_machine_than_it_has_cores_unless_asked(expected, workers, offered, taken):
    grid = Grid(0)
    for name, cores in [("a", offered), ("a", 1), ("a", 1), ("a", 1), ("b", 1)]:
        grid.add_client(cores, machine=(name, 2))
    grid.run_for(1)
    request = check(town(), workers=workers, **RUN)
    grid.upload(request.job(8, workers or 8))
    grid.run_for(0.3)
    held = Counter(row.profile.machine[0] for row in grid.survey().clients for run in row.slots if run)
    assert held == taken
    following = grid.submitter.follow("run", Collector(request.report, None), grid.progress.append)
    assert answer(grid.wait(grid.begin(following))) == expected
