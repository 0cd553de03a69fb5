"""A scheduler as bytes: its inputs, and not its memory, so that any later release can load them."""

from typing import Literal

import msgspec
import numpy as np

from aurora.batch import rules
from aurora.batch.records import LOADED, REJECTED
from aurora.batch.scheduler import Scheduler

_JOB = np.dtype([("submit", "<f8"), ("nodes", "<u4"), ("limit", "<f8"), ("run", "<f8")])


class _Checkpoint(msgspec.Struct):
    """This is a stored format."""

    format: Literal[1]
    settings: tuple[int, str, str]
    jobs: bytes
    # Only for the replay of a recorded schedule.
    starts: bytes | None
    # Indexes, in the order in which they were enqueued; the rejected come last.
    enqueued: bytes
    advances: list[tuple[int, float]]
    queues: list[str] | None


def _settings(scheduler: Scheduler) -> tuple[int, str, str]:
    return scheduler.nodes, scheduler.backfill, scheduler.priority


def save(scheduler: Scheduler, queues: list[str] | None) -> bytes:
    jobs = scheduler.machine.jobs
    places = np.flatnonzero(jobs["state"] != LOADED)
    order = places[np.lexsort((jobs["turn"][places], jobs["state"][places] == REJECTED))]
    inputs = jobs[["submit", "nodes", "limit", "run"]].astype(_JOB).tobytes()
    starts = jobs["start"].astype("<f8").tobytes() if scheduler.is_replay else None
    return msgspec.msgpack.encode(
        _Checkpoint(
            1, _settings(scheduler), inputs, starts, order.astype("<u4").tobytes(), scheduler.advances, queues
        )
    )


def load(data: bytes, like: Scheduler) -> tuple[Scheduler, list[str] | None]:
    try:
        saved = msgspec.msgpack.decode(data, type=_Checkpoint)
        if saved.settings != _settings(like):
            raise ValueError("it was saved with {} nodes, {:.30} and {:.30}".format(*saved.settings))
        scheduler = Scheduler(*saved.settings)
        scheduler.on_pause = like.on_pause
        _repeat(saved, scheduler)
    except (ValueError, msgspec.DecodeError) as error:
        raise ValueError(f"the checkpoint cannot be loaded: {error}") from None
    return scheduler, saved.queues


def _repeat(saved: _Checkpoint, scheduler: Scheduler) -> None:
    jobs, order = np.frombuffer(saved.jobs, _JOB), np.frombuffer(saved.enqueued, "<u4").astype(np.int64)
    columns = jobs["submit"], jobs["nodes"], jobs["limit"], jobs["run"]
    starts = jobs["submit"] if saved.starts is None else np.frombuffer(saved.starts, "<f8")
    # The compiled code trusts what it is given.
    if not (
        all(is_kept.all() for is_kept, _ in rules.checks(*columns))
        and len(starts) == len(jobs) == len(saved.queues or jobs)
        and ((starts >= jobs["submit"]) & np.isfinite(starts)).all()
        and len(np.unique(order[order < len(jobs)])) == len(order)
    ):
        raise ValueError("its jobs are damaged")
    scheduler.reset(saved.starts is not None)
    scheduler.machine.load(*columns, starts)
    done = 0
    for count, time in [*saved.advances, (len(order), None)]:
        places = order[done:count]
        if (
            count < done
            or (jobs["submit"][places][jobs["nodes"][places] <= scheduler.nodes] < scheduler.now).any()
        ):
            raise ValueError("its history is damaged")
        scheduler.machine.enqueue(places)
        if time is not None:
            scheduler.advance_to(time)
        done = count
