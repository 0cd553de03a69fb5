"""One simulation on a stream: the wire's requests as calls on the scheduler."""

import math
import re
import secrets
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from google.protobuf.unknown_fields import UnknownFieldSet

from aurora.batch import checkpoints, traces
from aurora.batch.records import LOADED
from aurora.batch.scheduler import Scheduler, choose
from aurora.protocol.core import log
from aurora.stream.folder import Folder
from aurora.stream.schema import MOST_MESSAGE_BYTES, WIRE_BACKFILLS

Fields = dict[str, Any]

CHOICES = {
    "trace_format": ("simple",),
    "timestamp_format": ("epoch", "iso"),
    "backfill_policy": tuple(WIRE_BACKFILLS),
    "priority_policy": ("fcfs", "fcfs_alt", "sjf", "ljf"),
    "run_time_mode": ("actual", "limit"),
    "queue_impl": ("circular", "deque", "multimap", "block"),
    "wait_queue_overflow": ("grow", "abort"),
}
MOST_STATUSES = 1_000_000


def _choices(init: Any) -> dict[str, str]:
    if unknown := sorted({field.field_number for field in UnknownFieldSet(init)}):
        raise ValueError(
            f"Init has fields that this server does not know, and that may alter a schedule: {unknown[:20]}"
        )
    for name in ("sim_start_time", "redis_uri", "redis_key_prefix"):
        if getattr(init, name):
            raise ValueError(f"{name} is not supported; leave it unset")
    if not re.fullmatch(r"(?!\.\.?\Z)[A-Za-z0-9._-]{1,128}", init.session_name):
        raise ValueError("session_name must be 1 to 128 of A-Z a-z 0-9 . _ -, and neither . nor ..")
    if not init.total_nodes:
        raise ValueError("total_nodes must be above 0")
    traces.zone_of(init.timezone)
    return {name: choose(name, getattr(init, name) or each[0], each) for name, each in CHOICES.items()}


class Simulation:
    """Each public method answers the request of its name, with the fields of the response."""

    def __init__(self, init: Any, folder: Folder, most_jobs: int, on_pause: Callable[[], None]) -> None:
        chosen = _choices(init)
        self._init, self._folder, self._most_jobs = init, folder, most_jobs
        self._run_time = chosen["run_time_mode"]
        self._capacity = (chosen["wait_queue_overflow"] == "abort" and init.wait_queue_capacity) or math.inf
        policies = WIRE_BACKFILLS[chosen["backfill_policy"]], chosen["priority_policy"].removesuffix("_alt")
        self._scheduler = Scheduler(init.total_nodes, *policies)
        self._scheduler.on_pause = on_pause
        self._id = f"{init.session_name}-{secrets.token_hex(6)}"
        # Kept only if the trace has them, as only then are they written out.
        self._queues: list[str] | None = None

    def init(self, _: Any) -> Fields:
        return {"ok": True, "session_id": self._id, **self._folder.names(self._id)}

    def finish_simulation(self, _: Any) -> Fields:
        statistics = vars(self._scheduler.finish())
        self._folder.write(self._id, self._scheduler, self._queues, self._init.msec_output)
        return {"statistics": statistics, "session_id": self._id, **self._folder.names(self._id)}

    def _check_count(self, count: int) -> None:
        if count > self._most_jobs:
            raise ValueError(f"a session on this server holds at most {self._most_jobs:,} jobs")

    def _check_queue(self, more: int) -> None:
        if more and self._capacity < math.inf:
            now = self._scheduler.statistics()
            if now.jobs_submitted - now.jobs_started + more > self._capacity:
                raise ValueError(f"the wait queue would exceed its wait_queue_capacity of {self._capacity:,}")

    def _load(self, max_jobs: int, is_enqueued: bool = False) -> int:
        trace = traces.read_trace(self._folder.find(self._init.infile), self._run_time, self._init.timezone)
        self._check_count(min(len(trace), max_jobs or len(trace)))
        self._check_queue(len(trace) * is_enqueued)
        count = self._scheduler.initialize_trace(trace, max_jobs)
        if trace.skipped:
            log.warning("Session %s: %s", self._id, trace.describe_skipped())
        labels = trace.column("q_id") or trace.column("queue")
        self._queues = [each if isinstance(each, str) else f"{each:.0f}" for each in labels[:count]] or None
        return count

    def initialize_trace(self, request: Any) -> Fields:
        return {"num_jobs_loaded": self._load(request.max_jobs)}

    def submit_job(self, request: Any) -> None:
        jobs = self._scheduler.machine.jobs
        self._check_queue(request.job_idx < len(jobs) and int(jobs[request.job_idx]["state"] == LOADED))
        self._scheduler.submit_job(
            request.job_idx, request.submit_time if request.HasField("submit_time") else None
        )

    def run(self, _: Any) -> None:
        if self._init.infile and not self._scheduler.machine.count:
            self._load(0, is_enqueued=True)
        self._check_queue(int((self._scheduler.machine.jobs["state"] == LOADED).sum()))
        self._scheduler.run()

    def _append(self, jobs: Sequence[Any]) -> range:
        self._check_count(self._scheduler.machine.count + len(jobs))
        self._check_queue(len(jobs))
        rows = [
            (
                job.submit_time,
                job.num_nodes,
                job.limit_time,
                job.actual_run_time if job.HasField("actual_run_time") else job.limit_time,
            )
            for job in jobs
        ]
        indexes = self._scheduler.append_jobs(np.array(rows, float).reshape(-1, 4))
        if self._queues:
            self._queues += [job.queue[:200] or "1" for job in jobs]
        return indexes

    def append_job(self, request: Any) -> Fields:
        return {"job_idx": self._append([request])[0]}

    def append_jobs(self, request: Any) -> Fields:
        return {"job_idx": self._append(request.requests)}

    def advance_to(self, request: Any) -> None:
        self._scheduler.advance_to(request.target_time)

    def run_until_exclusive(self, request: Any) -> None:
        self._scheduler.run_until_exclusive(request.target_time)

    def save_checkpoint(self, _: Any) -> Fields:
        if len(data := checkpoints.save(self._scheduler, self._queues)) > MOST_MESSAGE_BYTES - 100:
            raise ValueError(
                f"the checkpoint has {len(data):,} bytes, and a message at most {MOST_MESSAGE_BYTES:,}"
            )
        return {"checkpoint": data}

    def load_checkpoint(self, request: Any) -> None:
        scheduler, queues = checkpoints.load(request.checkpoint, self._scheduler)
        self._check_count(scheduler.machine.count)
        self._scheduler, self._queues = scheduler, queues

    def get_statistics(self, _: Any) -> Fields:
        return vars(self._scheduler.statistics())

    def get_current_time(self, _: Any) -> Fields:
        return {"current_time": self._scheduler.now}

    def get_nodes_in_use(self, _: Any) -> Fields:
        return {"nodes_in_use": self._scheduler.statistics().nodes_in_use}

    def get_available_nodes(self, _: Any) -> Fields:
        return {"available_nodes": self._scheduler.statistics().nodes_available}

    def get_current_utilization(self, _: Any) -> Fields:
        return {"utilization": self._scheduler.statistics().nodes_in_use / self._scheduler.nodes}

    def get_active_job_count(self, _: Any) -> Fields:
        return {"active_job_count": self._scheduler.statistics().jobs_waiting}

    def get_trace_size(self, _: Any) -> Fields:
        return {"trace_size": self._scheduler.machine.count}

    def get_fcfs_head_shadow_time(self, _: Any) -> Fields:
        time = self._scheduler.shadow_time()
        return {"shadow_time": -1.0 if time is None else time}

    def get_backfill_window(self, _: Any) -> Fields:
        releases = [release._asdict() for release in self._scheduler.releases()]
        return (
            self.get_current_time(_)
            | self.get_available_nodes(_)
            | self.get_fcfs_head_shadow_time(_)
            | {"releases": releases}
        )

    def get_prediction_horizon(self, request: Any) -> Fields:
        return {"horizon": self._scheduler.prediction_horizon(request.utilization)}

    def get_job_statuses(self, request: Any) -> Fields:
        if len(request.job_idx) > MOST_STATUSES:
            raise ValueError(f"ask for at most {MOST_STATUSES:,} statuses at once")
        jobs = []
        for index, state, start, end in self._scheduler.job_statuses(request.job_idx):
            if state == "loaded":
                raise ValueError(
                    f"No appended job has the index {index}; that one is loaded, but not submitted"
                )
            timing = (
                {"expected_start_time": start}
                if end is None
                else {"scheduled": {"start_time": start, "end_time": end}}
            )
            jobs.append({"job_idx": index, "state": f"JOB_STATE_{state.upper()}", **timing})
        return {"jobs": jobs}
