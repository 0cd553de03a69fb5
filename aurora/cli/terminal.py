"""What the commands share: their errors, their signals and their summary of a result."""

import contextlib
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from aurora.grid.connection import printable
from aurora.grid.progress import show_time
from aurora.grid.result import Result
from aurora.grid.summary import Tally
from aurora.host import addresses
from aurora.host.addresses import BrokerAddress
from aurora.host.config import SUFFIXES, Ini
from aurora.model import platforms
from aurora.model.errors import ModelError
from aurora.protocol.core import GridError
from aurora.protocol.messages import Role

ConfigOption = Annotated[
    Path | None,
    typer.Option(
        "--config", "-c", help="An .ini or .properties file. Default: the one here with this program's name."
    ),
]
GridOption = Annotated[
    str | None, typer.Option("--grid", help="A standing grid: HOST:PORT, or an ini file with [Broker].")
]
MOST_STATISTICS_SHOWN = 40


def application() -> typer.Typer:
    return typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
        epilog=f"Detected System: {platforms.detected()}",
    )


def read_config(program: str, given: Path | None) -> Ini:
    names = (Path(name + suffix) for name in (program, program.removeprefix("a2")) for suffix in SUFFIXES)
    return Ini(given or next(filter(Path.exists, names), None))


def broker_of(grid: str | None, config: Path | None, role: Role = Role.SUBMITTER) -> BrokerAddress:
    """Any program's file will do, so its other sections are not checked."""
    if grid:
        return addresses.find_broker(grid, role)
    ini = read_config("aurora", config)
    if not ini.keys("Broker"):
        ini.expect("Broker", "Configuration", "Capability", "Versions")
    return addresses.broker_in(ini, role)


@contextlib.contextmanager
def command(on_interrupt: str = "") -> Iterator[None]:
    """Ends on a message and not a traceback, and cleans up after `kill` as after Ctrl-C."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except (ModelError, GridError, ValueError, OSError, ModuleNotFoundError) as error:
        print(printable("\n".join([f"Error: {error}", *getattr(error, "__notes__", ())])), file=sys.stderr)
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        print(f"Interrupted. {on_interrupt}".strip(), file=sys.stderr)
        raise typer.Exit(130) from None


def free_folder(name: str) -> Path:
    """A new folder under results/, so that no run overwrites another."""
    safe = "".join(letter if letter.isalnum() or letter in "-_" else "_" for letter in name)
    folder, number = Path("results", safe), 1
    while folder.exists() and any(folder.iterdir()):
        number += 1
        folder = Path("results", f"{safe}-{number}")
    return folder


def table(title: list[str], rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(title, *rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in (title, *rows)]
    return [*lines, ""] if rows else [f"No {title[0].lower()}s.", ""]


def show_tasks(result: Result, folder: Path) -> None:
    print(
        f"{result.events:,} tasks, on {result.stats['clients_used']} core(s)",
        f"Digest: {result.digest}",
        sep="\n",
    )
    print(f"\nResults are in {folder}, in a folder for each unit")


def show_result(result: Result, folder: Path) -> None:
    stats = result.stats
    line = f"{result.events:,} events up to time {show_time(result.end_time)}"
    if "seconds" in stats:
        line += f", in {stats['seconds']:.1f} s"
    place = f"Cores used: {stats['clients_used']}; checkpoints: {stats['cuts']}"
    print(
        line, place if stats["clients_used"] else "Ran in this process", f"Digest: {result.digest}", sep="\n"
    )

    shown = list(result.summary.items())[:MOST_STATISTICS_SHOWN]
    width = max((len(name) for name, _ in shown), default=0)
    if shown:
        print(f"\n{'':{width}}  {'mean':>11}  {'min':>11}  {'max':>11}")
    for name, each in shown:
        if isinstance(each, Tally):
            note = f"n = {each.count:,}; std {each.std:.6g}"
        else:
            note = f"level; total {each.total:.6g}, finally {each.final:.6g}"
        print(f"{name:{width}}  {each.mean:11.6g}  {each.min:11.6g}  {each.max:11.6g}  {note}")
    if len(result.summary) > len(shown):
        print(f"and {len(result.summary) - len(shown):,} more")

    print(f"\nResults are in {folder}")
    for name in result.tables:
        print(f"  {result.tables.path(name).name}")
    print("  result.json" if result.tables else "  result.json (the model recorded no Parquet tables)")
