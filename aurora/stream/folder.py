"""The only place where the service opens files."""

import dataclasses
from pathlib import Path

import msgspec
import numpy as np

from aurora.batch import reports
from aurora.batch.scheduler import Scheduler
from aurora.grid import sheets

FILES = {
    "simulated_trace_file": "simulated.csv",
    "resource_trace_file": "resource.csv",
    "statistics_file": "statistics.json",
}


class Folder:
    def __init__(self, path: Path | None) -> None:
        if path and not path.is_dir():
            raise ValueError(f"{path} is not a folder")
        self._path = path and path.resolve()

    def find(self, name: str) -> Path:
        """What lies outside and what does not exist get one answer, so callers learn nothing of the rest."""
        if self._path is None:
            raise ValueError("this server opens no files; append the jobs, or start it with --folder")
        path = (self._path / name).resolve()
        if not (path.is_relative_to(self._path) and path.is_file()):
            raise ValueError(f"infile {name!r:.200} is not a file in the server's folder")
        return path

    def names(self, session_id: str) -> dict[str, str]:
        return {field: f"{session_id}.{ending}" for field, ending in FILES.items() if self._path}

    def write(
        self, session_id: str, scheduler: Scheduler, queues: list[str] | None, has_decimals: bool
    ) -> None:
        if self._path is None:
            return
        jobs, resources, statistics = (self._path / name for name in self.names(session_id).values())

        def show(times: np.ndarray) -> list[str] | list[int]:
            return (
                [f"{time:.3f}" for time in times.tolist()]
                if has_decimals
                else times.astype(np.int64).tolist()
            )

        ran = scheduler.schedule()
        columns = {
            "job_submit_time": show(ran.submit),
            "begin_time": show(ran.start),
            "end_time": show(ran.end),
        }
        columns |= {"num_nodes": ran.nodes.tolist(), "exit_status": [0] * len(ran.index)}
        columns |= {"q_id": [queues[index] for index in ran.index.tolist()]} if queues else {}
        sheets.write_csv(jobs, [*columns.items(), ("time_limit", ran.limit.tolist())])
        times, used = (np.append(0, each) for each in reports.usage(ran))
        sheets.write_csv(
            resources,
            [
                ("time", show(times)),
                ("free_nodes", (scheduler.nodes - used).tolist()),
                ("allocated_nodes", used.tolist()),
            ],
        )
        statistics.write_bytes(
            msgspec.json.format(msgspec.json.encode(dataclasses.asdict(scheduler.statistics())))
        )
