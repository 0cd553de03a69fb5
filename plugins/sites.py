"""Computing sites that forward jobs to each other when their own queues are long. Times are in seconds."""

import math
from typing import NamedTuple

import aurora
from aurora.batch import Cluster, Job


class Submission(NamedTuple):
    pass


class Site(Cluster):
    sites: int = 1
    mean_gap: float = 1.0
    long_queue: int = 20
    transfer_time: float = 300.0

    def on_start(self) -> None:
        super().on_start()
        self.send(self.id, self.rng.exponential(self.mean_gap), Submission())

    def on_submission(self, _: Submission) -> None:
        """A job's tag is the site that it was submitted to. It is forwarded at most once."""
        self.send(self.id, self.rng.exponential(self.mean_gap), Submission())
        limit = 600.0 * self.rng.integers(1, 25)
        job = Job(
            2 ** self.rng.integers(widths(self.nodes)), limit, limit * self.rng.uniform(0.1, 1.0), self.id
        )
        is_forwarded = self.sites > 1 and self.scheduler.statistics().jobs_waiting >= self.long_queue
        self.tally("forwarded", is_forwarded)
        if is_forwarded:
            self.send((self.id + self.rng.integers(1, self.sites)) % self.sites, self.transfer_time, job)
        else:
            self.on_job(job)


def widths(nodes: int) -> int:
    """Jobs take a power of two, up to half of the machine."""
    return max(int(math.log2(nodes)), 1)


def build(
    sites: int = 8,
    nodes: int = 256,
    load: float = 0.8,
    backfill: str = "easy",
    long_queue: int = 20,
    transfer_time: float = 300.0,
) -> aurora.Model:
    """Sites are offered from half of `load` to one and a half times it, so the busiest cannot cope alone."""
    if min(sites, nodes, load) <= 0:
        raise ValueError("Sites, Nodes and Load must be above 0")
    area = (2 ** widths(nodes) - 1) / widths(nodes) * 600 * 12.5 * 0.55
    gaps = [area / nodes / (load * (0.5 + (site + 0.5) / sites)) for site in range(sites)]
    model = aurora.Model(lookahead=transfer_time)
    model.add(
        Site,
        sites,
        sites=sites,
        nodes=nodes,
        backfill=backfill,
        mean_gap=aurora.each(gaps),
        long_queue=long_queue,
        transfer_time=transfer_time,
    )
    return model
