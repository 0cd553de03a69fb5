"""Kills, freezes and cuts off a real grid's programs at random, and checks every run's answer.

The seed fixes the draws but not the timing, so the same seed gives similar faults and not the same.
"""

import argparse
import functools
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import namespaces
from chaos_runs import Runs
from machines import Site, send
from processes import free_port

from aurora.services.run import MOST_ATTEMPTS

# On both sides of the three seconds after which silence is taken for death.
OUTAGE_SECONDS = (0.2, 1.0, 2.5, 3.2, 4.5, 7.0)
PAUSE_SECONDS, EVENTS_PER_TIME = 0.01, 8
DAEMONS = ("broker", "proxy", "states", "messages", "client")
ROLES = ("master", *DAEMONS, "worker", "submitter")
STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def build(site, rng):
    site.add("broker", "a2broker")
    for number in range(1, rng.randint(2, 3) + 1):
        site.add(f"proxy{number}", "a2proxy")
    for number in range(1, rng.randint(2, 3) + 1):
        site.add(f"states{number}", "a2statesrv", Backup=number == 2)
    for number in (1, 2):
        site.add(f"messages{number}", "a2msgsrv")
    for number, is_push in enumerate([False, True, rng.random() < 0.5], 1):
        site.add(f"client{number}", "a2client", Cores=1, Dedicated=True, Port=free_port() if is_push else 0)
    site.wait_until_whole()


def say(text):
    print(time.strftime("%H:%M:%S"), text, flush=True)


class Chaos:
    def __init__(self, site, options):
        self.site, self.options, self.rng = site, options, random.Random(options.seed)
        build(site, self.rng)
        # With three cores, and some waiting for each other, it goes about twice as fast as with one.
        self.runs = Runs(site, round(2 * options.run_seconds / PAUSE_SECONDS / EVENTS_PER_TIME), say)
        self.faults, self.blames = Counter(), Counter()
        # For each machine that is out, when and how it comes back.
        self.cures = {}
        # The next fault may end a stall that the grid would not have, so those with nothing out count apart.
        self.healed_at, self.longest_recovery = time.monotonic(), 0.0

    def victims(self, role):
        machines = [each for each in self.site.machines.values() if each.process and each not in self.cures]
        if role == "submitter":
            return [run.machine for run in self.runs.live() if run.machine in machines]
        if role == "master":
            name = self.site.overview()["proxies"][0]
            return [each for each in self.victims("proxy") if f"a2proxy {name} " in each.log.read_text()]
        if role == "worker":
            # A run whose workers keep dying with no cut between is meant to fail.
            if any(self.blames[cut] >= MOST_ATTEMPTS - 1 for cut in self.cuts()):
                return []
            return [each for each in self.victims("client") if len(each.family()) > 1]
        return [each for each in machines if each.name.startswith(role)]

    def cuts(self):
        return [(run.id, run.standing.get("stats", {}).get("cuts", 0)) for run in self.runs.open]

    def strike(self):
        rng, network = self.rng, self.site.network
        role, seconds = rng.choice(ROLES), rng.choice(OUTAGE_SECONDS)
        kind = rng.choice(
            ["kill", "freeze", *(["unplug", "partition"] if network and role != "worker" else [])]
        )
        if not (victims := self.victims(role)):
            return False
        struck = [machine := rng.choice(victims)]
        family = machine.family()
        if role == "worker":
            self.blames.update(self.cuts())
            family = family[:-1]
        if kind == "partition":
            others = [each for name in DAEMONS for each in self.victims(name) if each is not machine]
            struck += rng.sample(others, min(rng.randint(1, 4), len(others)))
        for each in struck:
            if kind in ("unplug", "partition"):
                network.plug(each.name, "island" if kind == "partition" else None)
                cure = functools.partial(network.plug, each.name, "mainland")
            elif kind == "freeze" or role == "worker":
                send(family[::-1], signal.SIGSTOP if kind == "freeze" else signal.SIGKILL)
                cure = functools.partial(send, family, signal.SIGCONT)
            else:
                each.kill()
                cure = each.start
            self.cures[each] = time.monotonic() + seconds, cure
        self.faults[role, kind] += 1
        title = {"worker": "the worker of ", "master": "the master "}.get(role, "")
        names = title + ", ".join(each.name for each in struck)
        where = ", ".join(f"{run.id} at {run.standing['time']:.0f}" for run in self.runs.live())
        say(f"{self.faults.total():3}. {kind} {names} for {seconds:g} s ({where})")
        return True

    def run(self):
        options, runs, due_at = self.options, self.runs, 0.0
        while (wants_more := self.faults.total() < options.faults) or runs.open:
            now = time.monotonic()
            for machine in [each for each, (at, _) in self.cures.items() if at <= now]:
                self.cures.pop(machine)[1]()
            self.site.check()
            runs.tend(wants_more)
            stall = now - runs.moved_at
            self.healed_at = now if self.cures else self.healed_at
            self.longest_recovery = max(self.longest_recovery, now - max(self.healed_at, runs.stirred_at))
            assert stall < options.patience, f"no progress for {stall:.0f} s: {self.site.overview()}"
            # Faults can come faster than any grid recovers. Only a stall that outlasts them is a hang.
            is_fair = stall < options.patience / 3 and runs.live()
            if wants_more and now >= due_at and is_fair and self.strike():
                due_at = now + self.rng.uniform(0.2, 1.8) * options.every
            time.sleep(0.05)

    def summary(self):
        kinds, totals = sorted({kind for _, kind in self.faults}), self.runs.totals
        rows = [["", *kinds], *([role, *(self.faults[role, kind] for kind in kinds)] for role in ROLES)]
        return "\n".join(
            [
                *(f"{row[0]:10}" + "".join(f"{cell:>10}" for cell in row[1:]) for row in rows),
                f"Faults: {self.faults.total()}",
                "Right answers: {runs}, with {records:,} records".format_map(totals),
                "Leases lost: {leases_lost}; cuts: {cuts}; returns to a cut: {replays}".format_map(totals),
                f"Longest stall: {self.runs.longest_stall:.1f} s without new ground, "
                f"{self.longest_recovery:.1f} s without an event while nothing was out",
            ]
        )


def parse():
    parser = argparse.ArgumentParser("bin/chaos", description=__doc__)
    add = parser.add_argument
    add("--faults", type=int, default=100, help="how many (default: %(default)s)")
    add("--seed", type=int, default=random.randrange(10**6), help="draws the grid and the faults")
    add("--namespaces", action="store_true", help="give each machine a network namespace, and cut links too")
    add("--every", type=float, default=3.0, help="mean seconds between faults (default: %(default)s)")
    add("--run-seconds", type=float, default=20.0, help="a run's length if left alone (default: %(default)s)")
    add(
        "--patience", type=float, default=90.0, help="seconds of stall that are a hang (default: %(default)s)"
    )
    options = parser.parse_args()
    if min(options.faults, options.every, options.patience) <= 0 or options.run_seconds < 1:
        parser.error("--faults, --every and --patience must be above 0, and --run-seconds at least 1")
    if options.namespaces and (obstacle := namespaces.obstacle()):
        parser.error(obstacle)
    return options


def on_stop(handler):
    for number in STOPS:
        signal.signal(number, handler)


def main():
    on_stop(signal.default_int_handler)
    options, folder, chaos = parse(), Path(tempfile.mkdtemp(prefix="aurora-chaos-")), None
    say(f"Seed {options.seed}; the machines' folders and logs are in {folder}")
    try:
        with Site(folder, options.namespaces, CHAOS_PAUSE=str(PAUSE_SECONDS)) as site:
            try:
                chaos = Chaos(site, options)
                chaos.run()
            finally:
                on_stop(signal.SIG_IGN)
                print(chaos.summary() if chaos else "The grid did not come up.")
    except AssertionError as error:
        sys.exit(f"FAILED: {error}\nThe logs are kept in {folder}")
    except KeyboardInterrupt:
        print(f"Interrupted. The logs are kept in {folder}", file=sys.stderr)
        sys.exit(130)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
