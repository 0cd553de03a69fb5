"""A run that has been left with a standing grid."""

import contextlib
import secrets
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

import msgspec

from aurora.grid import attending, connection, notebook
from aurora.grid.attending import Out
from aurora.grid.progress import Watcher, watching
from aurora.grid.request import check
from aurora.grid.result import Result
from aurora.grid.submitter import PATIENCE_SECONDS
from aurora.host.addresses import Grid, find_broker
from aurora.kernel.faults import Fault
from aurora.model import importing
from aurora.model.model import Model
from aurora.protocol.chronicles import Line
from aurora.protocol.messages import Message, Ok, Order, Recount, Remove, Standing, Story

Verb = Literal["pause", "resume", "cancel", "remove"]


def order_for(run_id: str, verb: Verb) -> Message:
    return Remove(run_id) if verb == "remove" else Order(run_id, verb)


def failure_in(story: Story) -> str | None:
    if story.fault is None:
        return story.error if story.standing.state == "failed" else None
    error = msgspec.msgpack.decode(story.fault, type=Fault).error()
    return "\n".join([str(error), *getattr(error, "__notes__", ())])


def show_line(line: Line) -> str:
    return f"{datetime.fromtimestamp(line.at):%Y-%m-%d %H:%M:%S} {line.text}"


@dataclass(frozen=True)
class Run:
    """It holds no connection, so it can be dropped, pickled, or made again from the ID in another process."""

    id: str
    grid: Grid = None

    def connect(self) -> connection.Connection:
        return connection.standing(self.grid)

    def story(self) -> Story:
        with self.connect() as link:
            return link.ask(Recount(self.id), Story)

    def status(self) -> Standing:
        return self.story().standing

    def logs(self) -> str:
        """The latest of what has happened to it and of what it has printed, and any traceback."""
        story = self.story()
        return "\n".join(
            filter(None, [*map(show_line, story.chronicle.lines), failure_in(story) if story.fault else None])
        )

    def order(self, verb: Verb) -> None:
        with self.connect() as link:
            link.ask(order_for(self.id, verb), Ok, PATIENCE_SECONDS)

    def pause(self) -> None:
        """It gives up its cores at a checkpoint, or as its tasks end."""
        self.order("pause")

    def resume(self) -> None:
        self.order("resume")

    def cancel(self) -> None:
        """End it for good. Its log and its finished tasks stay until it is removed."""
        self.order("cancel")

    def remove(self) -> None:
        """End it, and delete all that the grid has of it."""
        self.order("remove")

    def result(self, out: Out = None, progress: bool | Watcher = False) -> Result:
        """Wait for it to end. If this is interrupted, the run goes on."""
        with self.connect() as link:
            report = link.do(link.submitter.report(self.id))
            if report.tasks and not report.is_sweep and out is None:
                raise ValueError(f"{self.id} is task-parallel, so its files need a folder: give out=")
            with (
                contextlib.closing(attending.collector_for(report, out)) as collector,
                watching(progress, "tasks" * bool(report.tasks)) as watcher,
            ):
                return link.do(link.submitter.follow(self.id, collector, watcher))

    def _repr_html_(self) -> str:
        now = self.status()
        rows = {
            "State": now.state,
            "Time": now.time,
            "Until": now.until,
            "Events": now.events,
            "Cores": now.slots,
        }
        return notebook.table([f"Run {self.id}", ""], rows.items())


def submit(
    model: Model,
    until: float = float("inf"),
    seed: int = 0,
    *,
    grid: Grid = None,
    id: str | None = None,
    **options: Any,
) -> Run:
    """Leave a model with a standing grid, by default this machine's. `options` are those of aurora.run."""
    importing.intercept({"model": model, "until": until, "seed": seed, **options})
    for name in options.keys() & {"out", "progress"}:
        raise TypeError(f"give {name} to the run's result(), and not to submit()")
    broker = find_broker(grid)
    request = check(model, until, seed, grid=broker, **options)
    request.compile(lambda _: None)
    job = request.standing_job()
    with (run := Run(id or job.new_id(), str(broker))).connect() as link:
        link.do(link.submitter.submit(secrets.token_hex(8), run.id, job))
    return run
