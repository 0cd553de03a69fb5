"""Feeding traces to the service, each to a simulation of its own."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from aurora.batch.traces import Trace
from aurora.stream.client import Stream

JOBS_AT_ONCE = 20_000


class Feed:
    def __init__(self, stream: Stream, trace: Trace) -> None:
        self.stream, self._trace, self._sent = stream, trace, 0

    @property
    def next_arrival(self) -> float:
        return float(self._trace.submit[self._sent]) if self._sent < len(self._trace) else math.inf

    def append_up_to(self, time: float) -> int:
        """Returns how many jobs that was."""
        trace, first = self._trace, self._sent
        self._sent = int(np.searchsorted(trace.submit, time, "right"))
        for start in range(first, self._sent, JOBS_AT_ONCE):
            part = slice(start, min(start + JOBS_AT_ONCE, self._sent))
            columns = (
                column[part].tolist() for column in (trace.submit, trace.nodes, trace.limit, trace.run)
            )
            jobs = [
                {
                    "submit_time": submit,
                    "num_nodes": nodes,
                    "queue": "1",
                    "limit_time": limit,
                    "actual_run_time": run,
                }
                for submit, nodes, limit, run in zip(*columns, strict=True)
            ]
            self.stream.drain()
            self.stream.send("append_jobs", requests=jobs)
        return self._sent - first


def in_lockstep(feeds: list[Feed], agree: Callable[[float], float]) -> Iterator[tuple[float, list[int]]]:
    """Each round's time, and how many jobs each feed had then. `agree` may bring a time forward."""
    while (time := agree(min(feed.next_arrival for feed in feeds))) < math.inf:
        counts = [feed.append_up_to(time) for feed in feeds]
        for feed in feeds:
            feed.stream.send("advance_to", target_time=time)
        for feed in feeds:
            feed.stream.drain()
        yield time, counts
