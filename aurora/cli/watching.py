"""The commands that show how a standing grid is doing."""

import contextlib
import math
import time
from collections import Counter
from datetime import timedelta
from typing import Annotated

import msgspec
import typer
from rich.console import Console

from aurora.cli.terminal import ConfigOption, GridOption, broker_of, command, table
from aurora.grid import connection, doctor, overview
from aurora.grid.progress import show_time
from aurora.host import keys
from aurora.protocol.directory import show
from aurora.protocol.messages import Overview, Role, Standing, Survey
from aurora.protocol.runs import MIB

WATCH_SECONDS = 1.0


def _size(size: int) -> str:
    return f"{size / MIB:,.1f} MiB"


def _run_row(run: Standing) -> list[str]:
    time = show_time(run.time) + f" of {show_time(run.until)}" * (run.until < math.inf)
    rate = f"{run.events_per_second:,.0f}" if run.events_per_second else ""
    left = (
        str(timedelta(seconds=round(run.seconds_left)))
        if run.seconds_left and 0 < run.seconds_left < 1e9
        else ""
    )
    return [run.id, run.state, time, f"{run.events:,}", rate, left, str(run.slots), run.waiting_for or ""]


def describe(overview: Overview) -> str:
    lines = table(
        ["Run", "State", "Time", "Events", "Events/s", "Left", "Cores", "Waiting for"],
        list(map(_run_row, overview.runs)),
    )
    for run in (run for run in overview.runs if run.held_back_by):
        lines += [f"{run.id} is held back by {run.held_back_by}", ""]
    for run in (run for run in overview.runs if run.unfit):
        lines += [
            f"{run.id} cannot use:",
            *(f"  {name} {why}" for name, why in sorted(run.unfit.items())),
            "",
        ]
    clients = [
        [
            client.name,
            "push" if client.is_push else "pull",
            f"{offer.system}, Python {offer.python}",
            f"{offer.whetstone or 0:g}",
            f"{offer.dhrystone or 0:g}",
            offer.capability or "",
            ", ".join(f"{count} {run or 'idle'}" for run, count in Counter(client.slots).items())
            + f" (away, since {client.away})" * bool(client.away),
        ]
        for client in overview.clients
        for offer in [client.profile]
    ]
    lines += table(["Client", "Mode", "System", "Whetstone", "Dhrystone", "Capability", "Cores"], clients)
    stores = [
        [
            store.name,
            f"{store.kind} backup" if store.is_backup else store.kind,
            show(store.address),
            _size(store.used_bytes) + " (full)" * store.is_full if store.kind == "state" else "",
            _size(row.reserved_bytes),
            _size(store.capacity_bytes) if store.capacity_bytes else "no limit",
        ]
        for row in overview.stores
        for store in [row.alive]
    ]
    lines += table(["Store", "Kind", "Address", "Used", "Reserved", "Memory"], stores)
    for each in overview.missing:
        kind = "client" if each.kind == "client" else f"{each.kind} store"
        lines.append(f"Missing for {each.silent_seconds:,.0f} s: the {kind} {each.name}")
    master, *heirs = overview.proxies
    return "\n".join([*lines, f"Master proxy: {master}; standbys in line: {', '.join(heirs) or 'none'}"])


def status(
    grid: GridOption = None,
    config: ConfigOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    watch: Annotated[
        bool, typer.Option("--watch", help="Show it anew every second; JSON, as a line each time.")
    ] = False,
) -> None:
    """Show a standing grid's runs, clients and stores, and why any run is waiting."""
    with (
        command(),
        connection.standing(broker_of(grid, config)) as link,
        contextlib.suppress(*[KeyboardInterrupt] * watch),
    ):
        while True:
            found = link.ask(Survey(), Overview, math.inf if watch else 10.0)
            if as_json:
                text = msgspec.json.encode(overview.plain(found))
                print(msgspec.json.format(text, indent=0 if watch else 2).decode(), flush=True)
            else:
                if watch:
                    Console().clear()
                print(connection.printable(describe(found)), flush=True)
            if not watch:
                return
            time.sleep(WATCH_SECONDS)


def diagnose(
    role: Annotated[
        Role | None, typer.Option(case_sensitive=False, help="Which key to try. Default: one that it has.")
    ] = None,
    grid: GridOption = None,
    config: ConfigOption = None,
) -> None:
    """Check that this machine can use a grid, and say what to do if it cannot."""
    with command():
        role = role or next(filter(keys.joined, (Role.SUBMITTER, Role.SERVICE, Role.CLIENT)), Role.SUBMITTER)
        is_well = True
        for is_fine, text in doctor.examine(broker_of(grid, config, role), role):
            print(connection.printable(f"{'ok  ' if is_fine else 'FAIL'}  {text}"), flush=True)
            is_well &= is_fine
    raise typer.Exit(not is_well)
