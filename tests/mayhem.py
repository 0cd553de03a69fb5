"""One seed draws a grid, a model and a series of faults. After they heal, the answer must be right.

python tests/mayhem.py FIRST LAST    tries a range of seeds
"""

import dataclasses
import functools
import random
import struct
import sys
import traceback
from collections import Counter
from typing import NamedTuple
from unittest import mock

import msgspec
import numpy as np
from models import rows, single
from simulated import Grid, Library

import aurora
from aurora.client import tenure
from aurora.grid import summary
from aurora.grid.request import check
from aurora.grid.tasks import TaskRequest
from aurora.host.simulator import Weather
from aurora.kernel.budget import Budget
from aurora.kernel.injection import Injector
from aurora.kernel.recording import Records
from aurora.model.tasks import Tasks
from aurora.protocol.messages import Exchange, Master, Open
from aurora.protocol.runs import INSTANT_END, Needs
from aurora.services import conductor
from aurora.services.overlap import Overlap
from aurora.sessions.feeder import Feeder

UNTIL, TASKS = 60.0, 25
# In a session, each of these is a time to advance to, and that of a token that is then injected.
CALLS = [(0.0, 0.0), (4.5, 9.0), (12.0, 12.0), (12.0, 12.0), (30.0, 31.0), (44.0, 44.0)]


class Hop(NamedTuple):
    token: int
    sent: int
    got: int
    count: int


class Relay(aurora.LP):
    """Passes tokens on, and records what each was carrying, so that a mix of two histories shows."""

    size: int = 1
    is_fickle: bool = False
    count: int = 0

    def on_start(self):
        self.on_hop((self.id, 0))

    def on_hop(self, hop: tuple[int, int]):
        # The module's generator is not checkpointed, so a replay takes another course.
        draw = random.random() if self.is_fickle else self.rng.random()
        self.count += 1
        self.record(Hop(hop[0], int(draw * 2**40), hop[1], self.count))
        self.send(int(draw * self.size), 1.0 + draw, (hop[0], int(draw * 2**40)))

    def on_finish(self):
        self.tally("count", self.count)


def relays(size, is_fickle, lookahead=1.0):
    return single(Relay, size, lookahead, size=size, is_fickle=is_fickle)


@functools.cache
def expected(size, calls):
    session = aurora.Session(relays(size, False), UNTIL)
    for number, (goal, time) in enumerate(CALLS[:calls]):
        session.advance_to(goal)
        session.inject(number % size, time, (size + number, 0))
    return sorted(rows(session.finish(), "Hop"))


def feed(feeder, program, onlooker):
    injector = Injector(program, 0)
    for number, (goal, time) in enumerate(CALLS):
        yield from feeder.advance((goal, INSTANT_END))
        if number % 2:
            yield from feeder.records(onlooker)
            assert goal - 2 <= max(onlooker.hops())[0] <= goal, "the records so far are not up to the clock"
        lps, token = np.array([number % program.size]), (program.size + number, 0)
        yield from feeder.inject(injector.pack(lps, np.array([time]), [token], 0))
    yield from feeder.finish(UNTIL)


def check_history(hops, tokens, counted):
    carried, counts, times = [0] * tokens, Counter(), [0.0] * tokens
    for time, lp, token, sent, got, count in hops:
        counts[lp] += 1
        assert (got, count) == (carried[token], counts[lp]), (
            "a record is missing, repeated or from another history"
        )
        carried[token], times[token] = sent, time
    assert counted == len(hops), "the final states are from another history"
    assert min(times) >= UNTIL - 2, "a token was lost"


class Witness:
    """Keeps what is published, as it is published."""

    keeps_parts = True

    def __init__(self):
        self.chunks = []

    def add(self, since, chunk):
        self.chunks.append(chunk)

    def finish(self, finals, end_time, events, stats):
        self.finals, self.events = finals, events
        return stats

    def hops(self):
        words = [
            data
            for chunk in self.chunks
            for data in msgspec.msgpack.decode(chunk, type=Records).words.values()
        ]
        return sorted(struct.iter_unpack("dqqqqq", b"".join(words)))


class Errands(Library):
    class errand:
        def __init__(self, units):
            # As if its time ran out, it does only a part of a large batch.
            self.unit, self.done, self.polls = units.start, min(len(units), 3), 0

        def poll(self):
            self.polls += 1
            return None if self.polls < 4 else msgspec.msgpack.encode((self.unit, self.done, random.random()))

        def close(self):
            pass


class Mayhem:
    def __init__(self, seed):
        random.seed(seed)
        self.rng = rng = random.Random(seed)
        self.seen = Counter()
        services = {"broker": {}}
        for kind, most in (("proxy", 3), ("states", 3), ("messages", 2)):
            for number in range(rng.randint(1, most)):
                services[f"{kind}{number}"] = {"is_backup": True} if number == 2 and kind != "proxy" else {}
        weather = Weather(
            rng.choice([0.01, 0.03]), rng.choice([0.0, 0.02]), rng.choice([0.0, 0.05, 0.3]), 6.0
        )
        self.grid = grid = Grid(0, seed, weather, services)
        self.services, self.simulator, grid.library = list(services), grid.simulator, Errands()
        for _ in range(rng.randint(1, 3)):
            self.add_client()
        self.epochs, self.terms = {}, {}
        self.simulator.eavesdrop, self.simulator.patience_seconds = self.watch, 200.0

    def watch(self, sender, peer, envelope):
        message = envelope.message
        if isinstance(message, Open):
            life = self.epochs.setdefault((message.run, message.epoch), self.grid.cores[sender])
            assert life is self.grid.cores[sender], "an epoch was used twice"
        elif isinstance(message, Exchange):
            self.seen["huddles"] |= message.laps > 0
        elif isinstance(message, Master):
            assert self.terms.setdefault(message.term, message.life) == message.life, "a term was used twice"

    def add_client(self):
        rng = self.rng
        self.grid.add_client(
            rng.choice([1, 1, 2, 3]), rng.random() < 0.3, memory_bytes=rng.choice([0, 0, 0, 3000])
        )

    def crash(self, name, seconds):
        grid = self.grid
        grid.lose_client(name)
        self.simulator.after(
            seconds, self.add_client if name.startswith("client") else lambda: grid.start(name)
        )

    def strike(self):
        rng, grid, simulator = self.rng, self.grid, self.simulator
        machines = [each for each in simulator.addresses() if "/" not in each]
        # Those that a run leans on most get a second ticket.
        name = rng.choice(machines + [each for each in machines if each == grid.master() or "client" in each])
        seconds = rng.choice([0.1, 1.0, 4.5, 7.0])
        fault = rng.choice(["crash", "crash", "torn write", "pause", "partition", "one way"])
        if name == "submitter" and fault in ("crash", "torn write"):
            fault = "pause"
        if name.startswith("client") and fault == "torn write":
            fault = rng.choice(["worker", "leave"]) if self.seen["worker"] < 2 else "leave"
        self.seen.update([fault, name.rstrip("0123456789")])
        if fault == "crash":
            self.crash(name, seconds)
        elif fault == "torn write":
            simulator.before_next_write(name, lambda: self.crash(name, seconds))
        elif fault == "worker":
            grid.children[name].crash()
        elif fault == "leave":
            grid.cores[name].is_leaving = True
            simulator.after(seconds, lambda: self.crash(name, 0.1))
        elif fault == "pause":
            simulator.pause(grid.machine(name), seconds)
        else:
            side = {name, *rng.sample(machines, rng.randint(0, len(machines) // 2))}
            inside = {address for each in side for address in grid.machine(each)}
            pairs = {(a, b) for a in inside for b in simulator.addresses() if b not in inside}
            back = {pair[::-1] for pair in pairs}
            pairs = pairs | back if fault == "partition" else rng.choice([pairs, back])
            simulator.severed |= pairs
            simulator.after(seconds, lambda: simulator.severed.difference_update(pairs))

    def run(self):
        rng, grid, witness = self.rng, self.grid, Witness()
        size, kind = rng.randint(3, 6), rng.choice(["steady", "fickle", "fickle", "tasks", "sweep"])
        calls, onlooker = len(CALLS) * (kind in ("steady", "fickle") and rng.random() < 0.3), Witness()
        needs = Needs(unit_bytes=rng.choice([0, 0, 1000]))
        if kind in ("tasks", "sweep"):
            job = TaskRequest(Tasks(TASKS, None, [], [], {}), needs, None).standing_job()
            job.report.is_sweep = kind == "sweep"
        else:
            workers = rng.randint(2, 3)
            sync, lookahead = rng.choice([("conservative", 1.0), ("optimistic", 0.0), ("auto", 0.3)])
            model = relays(size, kind == "fickle", lookahead)
            request = check(model, UNTIL, workers=workers, sync=sync, needs=needs)
            job = dataclasses.replace(request.job(2, workers), feeders=int(calls > 0))
            if lookahead < 1 and needs.unit_bytes:
                # Units that take turns run conservatively: few events a round, and a round may take seconds.
                self.simulator.patience_seconds += 2 * size * UNTIL
        time = 0.0
        for _ in range(rng.randint(2, 8)):
            time += rng.expovariate(1 / rng.choice([0.3, 2.0, 4.0]))
            self.simulator.after(time, self.strike)
        token = grid.upload(job)
        if calls:
            grid.wait(
                grid.begin(feed(Feeder(grid.submitter, "run", token, 0, "life"), request.program, onlooker))
            )
        stats = grid.wait(grid.begin(grid.submitter.follow("run", witness, lambda _: None)))

        if kind in ("tasks", "sweep"):
            batches = map(msgspec.msgpack.decode, witness.chunks)
            units = [unit for first, count, _ in batches for unit in range(first, first + count)]
            # A sweep's batches may overlap, and then the first that was published counts.
            units = set(units) if kind == "sweep" else units
            assert sorted(units) == list(range(TASKS)), "a task is missing or repeated"
        else:
            check_history(
                witness.hops(), size + calls, round(summary.merge(witness.finals, 0, UNTIL)[1]["count"].total)
            )
            assert witness.events == len(witness.hops()) - size
            assert kind == "fickle" or witness.hops() == expected(size, calls)
            assert witness.chunks[: len(onlooker.chunks)] == onlooker.chunks, (
                "records that were shown changed"
            )
        # What was published stays, whichever master is asked.
        for name in (name for name in self.services if "proxy" in name and rng.random() < 0.3):
            # A standby that has lost its ledger must not be the one to answer.
            if grid.cores[name].master is None and name in self.simulator.addresses():
                grid.wipe(name)
        self.simulator.crash(master := grid.master())
        self.simulator.after(rng.choice([0.1, 0.1, 5.0]), lambda: grid.start(master))
        again = Witness()
        grid.wait(grid.begin(grid.submitter.follow("run", again, lambda _: None)))
        assert (again.chunks, again.finals) == (witness.chunks, witness.finals), "published results changed"
        self.seen.update({name: stats[name] > 0 for name in ("rollbacks", "cascades")})
        self.seen.update(
            {
                kind: 1,
                "sessions": calls > 0,
                "replays": stats["replays"] > 0,
                "failovers": len(self.terms) > 2,
            }
        )
        return self.seen


def trial(seed):
    # Runs of a few seconds then have many rounds and many cuts.
    hasty = mock.patch.multiple(conductor, CUT_SECONDS=0.3, CUT_SHARE=1, MUSTER_SECONDS=0.5)
    slow = mock.patch.object(Budget, "learn", lambda budget, *_: setattr(budget, "handlers", 3))
    # Every other seed's leases compute during their exchanges.
    eager = mock.patch.object(Overlap, "span", lambda *_: seed % 2 * 0.4)
    try:
        with hasty, slow, eager, mock.patch.object(tenure, "HUDDLE_SECONDS", 0.5):
            return Mayhem(seed).run()
    except Exception as error:
        error.add_note(f"The seed is {seed}. To repeat it: python tests/mayhem.py {seed} {seed}")
        raise


if __name__ == "__main__":
    total, failed = Counter(), []
    for seed in range(int(sys.argv[1]), int(sys.argv[2]) + 1):
        try:
            total += trial(seed)
        except Exception:
            traceback.print_exc()
            failed.append(seed)
    print(dict(sorted(total.items())), f"Failed seeds: {failed}", sep="\n")
    sys.exit(bool(failed))
