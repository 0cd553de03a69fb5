"""The commands `aurora` and `simpkg-upload`."""

import contextlib
import shutil
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from aurora.cli import daemons, packages
from aurora.cli.terminal import ConfigOption, application, command, free_folder, read_config, show_result
from aurora.grid import connection, running
from aurora.grid.progress import watching
from aurora.grid.result import Collector
from aurora.host.config import BrokerAddress, find_broker
from aurora.host.nodes import Place
from aurora.model import reach
from aurora.protocol.core import log
from aurora.protocol.messages import Role

app, simpkg_upload = application(), application()

Source = Annotated[
    Path, typer.Argument(help="A package's ini file, a Python file, or a folder with model.py.")
]
RunId = Annotated[str, typer.Argument(metavar="ID")]
Until = Annotated[float | None, typer.Option(help="Run events before this simulated time.")]
Seed = Annotated[int | None, typer.Option(help="Fixes every random draw.")]
Workers = Annotated[int | None, typer.Option(help="How many clients to use. Default: Aurora picks.")]
Units = Annotated[int | None, typer.Option(help="How many work units to cut the model into.")]
Plain = Annotated[bool, typer.Option("--plain", help="Run compiled classes as plain Python.")]
Grid = Annotated[str | None, typer.Option(help="A standing grid: HOST:PORT, or an ini file with [Broker].")]
Out = Annotated[Path | None, typer.Option(help="The folder for results. Default: a new one under results/.")]


class Sample(StrEnum):
    QUEUE = "Queue"
    PHOLD = "PHOLD"
    EPIDEMIC = "Epidemic"


def _arguments(package: packages.Package, plain: bool, **options: Any) -> dict[str, Any]:
    """The package's arguments for aurora.run, overridden by those of the command line."""
    options["compile"] = False if plain else None
    return package.arguments | {name: value for name, value in options.items() if value is not None}


def _broker(grid: str | None, config: Path | None = None) -> BrokerAddress:
    return (
        find_broker(grid)
        if grid
        else read_config("aurora", config, "Broker").section("Broker", BrokerAddress)
    )


@app.command()
def run(
    source: Source = Path(),
    until: Until = None,
    seed: Seed = None,
    workers: Workers = None,
    units: Units = None,
    plain: Plain = False,
    grid: Grid = None,
    out: Out = None,
) -> None:
    """Run a model on this machine, or on a standing grid."""
    with command():
        package = packages.load(source)
        given = _arguments(
            package, plain, until=until, seed=seed, workers=workers, units=units, grid=grid, out=out
        )
        folder = Path(given.get("out") or free_folder(package.name))
        given.update(out=folder, progress=True)
        show_result(running.run(**given), folder)


@simpkg_upload.command(epilog=simpkg_upload.info.epilog)
def upload(
    source: Source,
    run_id: Annotated[str | None, typer.Option("--id", help="In place of the package's own ID.")] = None,
    until: Until = None,
    seed: Seed = None,
    workers: Workers = None,
    units: Units = None,
    plain: Plain = False,
    grid: Grid = None,
) -> None:
    """Give a package to a standing grid, which runs it as soon as it has a client."""
    with command():
        package = packages.load(source)
        run_id = run_id or package.id
        broker = package.broker if package.broker and not grid else _broker(grid)
        given = _arguments(package, plain, until=until, seed=seed, workers=workers, units=units)
        running.upload(run_id, broker, given)
        where = "" if broker == BrokerAddress() else f" --grid {broker.ip}:{broker.port}"
        print(f"Uploaded {package.name} with the ID {run_id}. To wait for it: aurora results {run_id}{where}")


@app.command()
def results(run_id: RunId, grid: Grid = None, config: ConfigOption = None, out: Out = None) -> None:
    """Wait for an uploaded run, and fetch its tables."""
    with (
        command(f"The run goes on; `aurora rm {run_id}` stops it."),
        connection.standing(_broker(grid, config)) as link,
    ):
        report, folder = link.do(link.submitter.report(run_id)), out or free_folder(run_id)
        with contextlib.closing(Collector(report, folder)) as collector, watching(True) as watcher:
            result = link.do(link.submitter.follow(run_id, collector, watcher))
        show_result(result, folder)


@app.command("rm")
def remove(run_id: RunId, grid: Grid = None, config: ConfigOption = None) -> None:
    """Stop an uploaded run, and delete it and its results from the grid."""
    with command(), connection.standing(_broker(grid, config)) as link:
        link.do(link.submitter.remove(run_id))
        print(f"Removed {run_id}.")


@app.command()
def up(
    grid: Annotated[
        str | None, typer.Option(help="Where to listen: HOST:PORT, or an ini with [Broker].")
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Start a broker, a proxy, a state store and a message store."""
    with daemons.serving(Role.SERVICE) as nodes:
        broker = _broker(grid, config)
        log.info("The grid is up at %s", nodes.services(Place.that_others_dial(broker.ip, broker.port)))


@app.command()
def new(
    folder: Path,
    sample: Annotated[
        Sample | None, typer.Option(case_sensitive=False, help="Copy the samples, to start from this one.")
    ] = None,
) -> None:
    """Write a small commented model to start from."""
    with command():
        # A wheel carries the samples inside the package; a checkout has them beside it.
        samples = Path(reach.SAMPLES) if Path(reach.SAMPLES).exists() else Path(reach.AURORA).parent
        files = {Path("model.py"): samples / "plugins" / "clinic.py"}
        if sample:
            found = (file for part in ("plugins", "simpkgs") for file in (samples / part).glob("*.*"))
            files = {file.relative_to(samples): file for file in found}
        for name in files:
            if (folder / name).exists():
                raise FileExistsError(f"{folder / name} already exists; choose another folder")
        for name, original in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(original, folder / name)
        target = folder / (f"simpkgs/{sample}.ini" if sample else "model.py")
        print(f"Wrote {target}. To run it: aurora run {target}")
