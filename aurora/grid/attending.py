"""Seeing a job through on a grid, from its results folder to its result."""

import contextlib
import os
import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from aurora.grid import connection
from aurora.grid.connection import Embedded
from aurora.grid.depot import RUN, Depot
from aurora.grid.files import FileCollector
from aurora.grid.jobs import Job
from aurora.grid.progress import Watcher
from aurora.grid.result import Collecting, Collector, Report, Result
from aurora.grid.submitter import PAST_ALL_CHUNKS, PATIENCE_SECONDS
from aurora.host.errands import Capability
from aurora.kernel.faults import Failed
from aurora.model.errors import ModelError
from aurora.protocol.blobs import Lost
from aurora.protocol.core import GridError
from aurora.protocol.messages import Message, Remove, Status, Watch

Out = str | os.PathLike[str] | None


def collector_for(report: Report, out: Out) -> Collecting:
    if report.is_sweep:
        raise GridError("that run is a sweep; to fetch it, run the sweep again with the same folder")
    return FileCollector(report, Path(out or "")) if report.tasks else Collector(report, out)


@dataclass(frozen=True)
class Attendance:
    collector: Collecting
    depot: Depot
    watcher: Watcher

    def follow(self, grid: Embedded, seen: int = 0) -> Result:
        link = grid.open()
        return link.do(link.submitter.follow(RUN, self.collector, self.watcher, seen))

    def on_own_cores(
        self, job: Callable[[], Job], cores: int, capability: Capability | None = None
    ) -> Result:
        with Embedded(self.depot.disks, cores, cores, capability) as grid:
            self.depot.load(job())
            return self.follow(grid)

    def on_standing_grid(self, address: str | os.PathLike[str], job: Callable[[], Job]) -> Result:
        """A run whose submitter was killed goes on, and is taken up again by one with the same folder."""
        with connection.standing(address) as grid:
            run_id = self.depot.ticket and self.depot.ticket.token
            found = run_id and grid.ask(Watch(run_id, PAST_ALL_CHUNKS), Message, PATIENCE_SECONDS)
            new, is_kept = None, False
            if not (run_id and isinstance(found, Status)):
                run_id = (new := job()).new_id()
                self.depot.write_ticket(run_id)
            try:
                if new:
                    grid.do(grid.submitter.submit(secrets.token_hex(8), run_id, new))
                return grid.do(grid.submitter.follow(run_id, self.collector, self.watcher))
            except OSError as error:
                error.add_note(f"The grid still has the run; `aurora results {run_id}` fetches it.")
                is_kept = True
                raise
            finally:
                if not is_kept:
                    with contextlib.suppress(GridError):
                        grid.do(grid.submitter.ask(Remove(run_id)), patience_seconds=2.0)


@contextlib.contextmanager
def attend(
    report: Report, out: Out, watcher: Watcher, given: Collecting | None = None
) -> Iterator[Attendance]:
    """Checkpoints are deleted once they are of no more use: after a result, or an error of the model."""
    with (
        contextlib.nullcontext(given)
        if given
        else contextlib.closing(collector_for(report, out)) as collector
    ):
        depot, is_over = Depot(report, None if out is None else Path(out).absolute()), False
        try:
            yield Attendance(collector, depot, watcher)
            is_over = True
        except Failed as failure:
            is_over = True
            raise failure.fault.error() from failure.__cause__
        except ModelError:
            is_over = not collector.keeps_parts
            raise
        except GridError as error:
            if depot.entry and depot.is_kept and not collector.keeps_parts:
                again = "" if isinstance(error, Lost) else "Run it again to resume; "
                error.add_note(f"{again}delete {Path(out or '', 'checkpoints')} to start afresh.")
            raise
        finally:
            depot.close(is_over)
