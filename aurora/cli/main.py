"""The commands `aurora` and `simpkg-upload`."""

import dataclasses
import secrets
import shlex
import shutil
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from aurora.cli import (
    batching,
    checking,
    daemons,
    operating,
    packages,
    pooling,
    runs,
    settings,
    sweeping,
    watching,
)
from aurora.cli.terminal import (
    ConfigOption,
    GridOption,
    application,
    broker_of,
    command,
    free_folder,
    read_config,
    show_result,
    show_tasks,
)
from aurora.grid import connection, request, running
from aurora.grid.submitter import why_waiting
from aurora.grid.tasks import TaskRequest
from aurora.host import addresses
from aurora.model import reach
from aurora.protocol.messages import Role

app, simpkg_upload = application(), application()

Source = Annotated[
    Path, typer.Argument(help="A package's ini file, a Python file, or a folder with model.py.")
]
Until = Annotated[float | None, typer.Option(help="Run events before this simulated time.")]
Warmup = Annotated[float | None, typer.Option(help="The time from which tallies and levels count.")]
Seed = Annotated[int | None, typer.Option(help="Fixes every random draw.")]
Workers = Annotated[int | None, typer.Option(help="How many cores to use. Default: Aurora picks.")]
Units = Annotated[int | None, typer.Option(help="How many work units to cut the model into.")]
Plain = Annotated[bool, typer.Option("--plain", help="Run compiled classes as plain Python.")]
Out = Annotated[Path | None, typer.Option(help="The folder for results. Default: a new one under results/.")]

# A wheel carries the samples inside the package; a checkout has them beside it.
SAMPLES = Path(reach.SAMPLES) if Path(reach.SAMPLES).exists() else Path(reach.AURORA).parent


class Sample(StrEnum):
    QUEUE = "Queue"
    PHOLD = "PHOLD"
    EPIDEMIC = "Epidemic"
    CHEMISTRY = "Chemistry"
    PCS = "PCS"
    HOSPITALS = "Hospitals"
    SITES = "Sites"
    TEST = "TestSimPkg"
    PI = "Pi"


def _find(source: Path) -> Path:
    sample = SAMPLES / "simpkgs" / source
    if not source.exists() and len(source.parts) == 1 and sample.is_file():
        typer.echo(f"There is no {source} here, so this is the sample {sample}.", err=True)
        return sample
    return source


def _given(plain: bool = False, **options: Any) -> dict[str, Any]:
    """The options that the command line has."""
    return {name: value for name, value in (options | {"plain": plain or None}).items() if value is not None}


def _arguments(package: packages.Package, plain: bool = False, **given: Any) -> dict[str, Any]:
    """The package's arguments for aurora.run, overridden by those of the command line."""
    if package.needs.unit_bytes and "units" in given:
        raise ValueError("--units would change what the package's Memory means; change WorkUnits and Memory")
    return package.arguments | given | ({"compile": False} if plain else {})


def _tasks(tasks: TaskRequest, workers: int | None = None, **others: object) -> TaskRequest:
    for name in others:
        raise ValueError(f"--{name} does not apply to a task-parallel package")
    if workers is not None and not 1 <= workers <= request.MOST_WORKERS:
        raise ValueError(f"tasks need from 1 to {request.MOST_WORKERS:,} workers, not {workers}")
    return dataclasses.replace(tasks, workers=workers or tasks.workers)


@app.command()
def run(
    source: Source = Path(),
    until: Until = None,
    warmup: Warmup = None,
    seed: Seed = None,
    workers: Workers = None,
    units: Units = None,
    plain: Plain = False,
    grid: GridOption = None,
    out: Out = None,
    config: Annotated[
        Path | None, typer.Option("--config", "-c", help="For tasks: a client's file, with their capability.")
    ] = None,
) -> None:
    """Run a package on this machine, or on a standing grid."""
    given = _given(plain, until=until, warmup=warmup, seed=seed, workers=workers, units=units)
    with command():
        package = packages.load(_find(source))
        folder = Path(out or package.arguments.get("out") or free_folder(package.name))
        if config and (grid or not package.tasks):
            raise ValueError("-c is for a task-parallel package that runs on this machine")
    with command("" if grid else f"To resume, run it again with --out {folder}"):
        if package.tasks:
            tasks = _tasks(package.tasks, **given)
            capability = None if grid else settings.capability_in(read_config("a2client", config))
            show_tasks(tasks.run(grid, folder, capability), folder)
        else:
            arguments = _arguments(package, **given | _given(grid=grid), out=folder, progress=True)
            show_result(running.run_with(package.needs, arguments), folder)


@app.command()
def check(
    source: Source = Path(),
    until: Annotated[
        float | None, typer.Option(help="Check up to this simulated time. Default: a brief span.")
    ] = None,
    seed: Seed = None,
) -> None:
    """Run a model briefly in several ways, say where they differ, and forecast what workers would gain."""
    with command():
        if not checking.check(_find(source), until, seed):
            raise typer.Exit(1)


@simpkg_upload.command(epilog=simpkg_upload.info.epilog)
def upload(
    source: Source,
    run_id: Annotated[str | None, typer.Option("--id", help="In place of the package's own ID.")] = None,
    until: Until = None,
    warmup: Warmup = None,
    seed: Seed = None,
    workers: Workers = None,
    units: Units = None,
    plain: Plain = False,
    grid: GridOption = None,
    config: ConfigOption = None,
) -> None:
    """Give a package to a standing grid, which runs it as soon as it has a client."""
    given = _given(plain, until=until, warmup=warmup, seed=seed, workers=workers, units=units)
    with command():
        package = packages.load(_find(source))
        run_id = run_id or package.id
        broker = package.broker if package.broker and not (grid or config) else broker_of(grid, config)
        if package.tasks:
            job = _tasks(package.tasks, **given).standing_job()
        else:
            checked = request.check(**_arguments(package, **given, grid=broker), needs=package.needs)
            checked.compile(lambda _: None)
            job = checked.standing_job()
        with connection.standing(broker) as link:
            link.do(link.submitter.submit(secrets.token_hex(8), run_id, job))
            where = "" if broker == addresses.default_broker(Role.SUBMITTER) else f" --grid {broker}"
            print(f"Uploaded {package.name} with the ID {run_id}.")
            print(f"To wait for it: aurora results {shlex.quote(run_id)}{where}", flush=True)
            news = link.do(link.submitter.first_news(run_id), patience_seconds=10.0)
            if news and news.waiting_for:
                print(connection.printable(f"Waiting: {why_waiting(news)}"))


@app.command()
def new(
    folder: Path,
    sample: Annotated[
        Sample | None, typer.Option(case_sensitive=False, help="Copy the samples, to start from this one.")
    ] = None,
) -> None:
    """Write a small commented model to start from."""
    with command():
        files = {Path("model.py"): SAMPLES / "plugins" / "clinic.py"}
        if sample:
            found = (file for part in ("plugins", "simpkgs") for file in (SAMPLES / part).iterdir())
            files = {file.relative_to(SAMPLES): file for file in found if file.is_file()}
            files[Path("plugins", "aurora.h")] = Path(reach.AURORA, "include", "aurora.h")
        for name in files:
            if (folder / name).exists():
                raise FileExistsError(f"{folder / name} already exists; choose another folder")
        for name, original in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(original, folder / name)
        target = folder / (f"simpkgs/{sample}.ini" if sample else "model.py")
        options = f" -c {target.with_name('a2client.ini')}" if sample is Sample.PI else ""
        print(f"Wrote {target}. To run it: aurora run {target}{options}")


for each in (
    sweeping.sweep,
    batching.batch,
    batching.feed,
    daemons.up,
    daemons.dashboard,
    watching.status,
    operating.invite,
    operating.join,
    operating.revoke,
    operating.forget,
):
    app.command()(each)
app.command("keys")(operating.list_keys)
app.command("doctor")(watching.diagnose)
app.command("pool")(pooling.start_pool)
app.command()(upload)
runs.add_commands(app)
