"""Keeps a grid busy with one run after another, and holds each to its answer in one process."""

import math
import time
from collections import Counter

import chaos_model
import pyarrow.parquet
from processes import command, digest_in

import aurora

# A run this far on gets its successor, and may end before a fault lands.
LATE = 0.8


class Run:
    """A submitter's machine that uploads a run and then follows it."""

    def __init__(self, machine, number, until):
        self.machine, self.id, self.is_uploaded = machine, f"run{number}", False
        self.expected = aurora.run(chaos_model.model, until, number, workers=0)
        self.standing = {"state": "new", "time": 0.0, "until": until}
        self.furthest = 0.0
        options = ("--id", self.id, "--seed", number, "--until", until, "--workers", 3)
        machine.start(command("simpkg-upload", chaos_model.__file__, *options))

    @property
    def is_late(self):
        return self.standing["state"] == "finished" or self.standing["time"] > LATE * self.standing["until"]

    def is_over(self):
        if self.machine.process is None or self.machine.process.poll() != 0:
            return False
        if self.is_uploaded:
            return True
        self.is_uploaded = True
        self.machine.start(command("aurora", "results", self.id, "--out", self.id))
        return False

    def check(self):
        output = self.machine.log.read_text()
        digest, wanted = digest_in(output[output.rindex("Digest:") :]), self.expected.digest
        assert digest == wanted, f"{self.id} has the digest {digest}, not {wanted}"
        table = pyarrow.parquet.read_table(self.machine.folder / self.id / "Delivery.parquet")
        assert table.equals(self.expected.tables["Delivery"]), f"{self.id} has the wrong records"
        return table.num_rows


class Runs:
    def __init__(self, site, until, say):
        self._site, self._until, self._say = site, until, say
        self._idle = [site.add(f"submitter{number}") for number in (1, 2)]
        self.open, self.totals = [], Counter()
        # When a run last broke new ground, and when one last ran events at all.
        self.moved_at = self.stirred_at = math.inf
        self.longest_stall, self._begun = 0.0, 0

    def live(self):
        """Those that the grid has, and is sure to be working on for a while."""
        return [
            run for run in self.open if run.is_uploaded and run.standing["state"] != "new" and not run.is_late
        ]

    def tend(self, wants_more):
        now, standings = time.monotonic(), {each["id"]: each for each in self._site.overview()["runs"]}
        for run in list(self.open):
            before, run.standing = run.standing, standings.get(run.id, run.standing)
            if run.standing["time"] > before["time"]:
                self.stirred_at = now
            if run.standing["time"] > run.furthest:
                self.longest_stall = max(self.longest_stall, now - self.moved_at)
                run.furthest, self.moved_at = run.standing["time"], now
            if run.is_over() and run.standing["state"] == "finished":
                records = run.check()
                self._say(f"{run.id} has the one-process digest, and its {records:,} records")
                self.totals.update(run.standing["stats"], runs=1, records=records)
                self.open.remove(run)
                run.machine.kill()
                self._idle.append(run.machine)
        if wants_more and self._idle and all(run.is_late for run in self.open):
            self._begun += 1
            self.open.append(Run(self._idle.pop(), self._begun, self._until))
            self.moved_at = min(self.moved_at, now)
