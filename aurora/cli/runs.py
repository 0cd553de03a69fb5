"""The commands that act on one uploaded run."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from aurora.cli.terminal import (
    ConfigOption,
    GridOption,
    broker_of,
    command,
    free_folder,
    show_result,
    show_tasks,
)
from aurora.grid import sheets
from aurora.grid.connection import printable
from aurora.grid.handle import Run, Verb, failure_in, show_line
from aurora.protocol.messages import Recount, Story

RunId = Annotated[str, typer.Argument(metavar="ID")]
FOLLOW_SECONDS = 0.5
ORDERS: dict[str, tuple[Verb, str, str]] = {
    "pause": ("pause", "Paused", "Have a run give up its cores, at a checkpoint or as its tasks end."),
    "resume": ("resume", "Resumed", "Let a paused run go on."),
    "cancel": ("cancel", "Cancelled", "End a run for good. Its log and finished tasks stay on the grid."),
    "rm": ("remove", "Removed", "Stop an uploaded run, and delete it and its results from the grid."),
}


def results(
    run_id: RunId,
    grid: GridOption = None,
    config: ConfigOption = None,
    out: Annotated[Path | None, typer.Option(help="The folder. Default: a new one under results/.")] = None,
    csv: Annotated[bool, typer.Option("--csv", help="Also write each table as CSV.")] = False,
) -> None:
    """Wait for an uploaded run, and fetch its tables or files."""
    with command(f"The run goes on; `aurora rm {run_id}` stops it."):
        run, folder = Run(run_id, broker_of(grid, config)), out or free_folder(run_id)
        with run.connect() as link:
            is_tasks = link.do(link.submitter.report(run_id)).tasks > 0
        if csv and is_tasks:
            raise ValueError(f"{run_id} is task-parallel, so it has files and no tables; leave out --csv")
        result = run.result(folder, progress=True)
        (show_tasks if is_tasks else show_result)(result, folder)
        for name in result.tables if csv else ():
            print(f"  {sheets.from_parquet(result.tables.path(name)).name}")


def logs(
    run_id: RunId,
    grid: GridOption = None,
    config: ConfigOption = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the run is over.")] = False,
) -> None:
    """Show the latest of what has happened to a run and of what it has printed, and any traceback."""
    with command(), Run(run_id, broker_of(grid, config)).connect() as link:
        shown_at = 0.0, 0
        while True:
            story = link.ask(Recount(run_id), Story, float("inf") if follow else 10.0)
            for line in (line for line in story.chronicle.lines if (line.at, line.number) > shown_at):
                print(printable(show_line(line)), flush=True)
                shown_at = line.at, line.number
            if not follow or story.standing.state in ("finished", "failed", "cancelled"):
                break
            time.sleep(FOLLOW_SECONDS)
        if story.fault:
            print(printable(failure_in(story) or ""))


def _order(verb: Verb, done: str) -> Callable[..., None]:
    def order(run_id: RunId, grid: GridOption = None, config: ConfigOption = None) -> None:
        with command():
            Run(run_id, broker_of(grid, config)).order(verb)
            print(printable(f"{done} {run_id}."))

    return order


def add_commands(app: typer.Typer) -> None:
    app.command()(results)
    app.command()(logs)
    for name, (verb, done, text) in ORDERS.items():
        app.command(name, help=text)(_order(verb, done))
