"""The commands with which a standing grid is looked after."""

import ipaddress
import secrets
import socket
import sys
from collections import Counter
from typing import Annotated

import msgspec
import typer

from aurora.cli import serving
from aurora.cli.terminal import ConfigOption, GridOption, broker_of, command
from aurora.grid import connection
from aurora.grid.progress import show_time
from aurora.host import addresses, keys
from aurora.protocol.core import GridError
from aurora.protocol.directory import show
from aurora.protocol.messages import (
    Forget,
    Invite,
    Keyring,
    ListKeys,
    Ok,
    Overview,
    Revoke,
    Role,
    Standing,
    Survey,
)
from aurora.protocol.runs import MIB


def _as_operator(grid: str | None, config: ConfigOption) -> connection.Connection:
    return connection.standing(broker_of(grid, config, Role.SERVICE), Role.SERVICE)


def _table(title: list[str], rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(title, *rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in (title, *rows)]
    return [*lines, ""] if rows else [f"No {title[0].lower()}s.", ""]


def _size(size: int) -> str:
    return f"{size / MIB:,.1f} MiB"


def _run_row(run: Standing) -> list[str]:
    time = f"{show_time(run.time)} of {show_time(run.until)}"
    return [run.id, run.state, time, f"{run.events:,}", str(run.slots), run.waiting_for or ""]


def describe(overview: Overview) -> str:
    lines = _table(
        ["Run", "State", "Time", "Events", "Cores", "Waiting for"], list(map(_run_row, overview.runs))
    )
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
            ", ".join(f"{count} {run or 'idle'}" for run, count in Counter(client.slots).items()),
        ]
        for client in overview.clients
        for offer in [client.profile]
    ]
    lines += _table(["Client", "Mode", "System", "Whetstone", "Dhrystone", "Capability", "Cores"], clients)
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
    lines += _table(["Store", "Kind", "Address", "Used", "Reserved", "Memory"], stores)
    master, *heirs = overview.proxies
    return "\n".join([*lines, f"Master proxy: {master}; standbys in line: {', '.join(heirs) or 'none'}"])


def status(
    grid: GridOption = None,
    config: ConfigOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show a standing grid's runs, clients and stores, and why any run is waiting."""
    with command(), connection.standing(broker_of(grid, config)) as link:
        overview = link.ask(Survey(), Overview)
        if not as_json:
            print(connection.printable(describe(overview)))
            return
        data = msgspec.to_builtins(msgspec.structs.asdict(overview))
        for row, store in zip(data["stores"], overview.stores, strict=True):
            del row["alive"]
            row.update(msgspec.structs.asdict(store.alive), address=show(store.alive.address))
        print(msgspec.json.format(msgspec.json.encode(data)).decode())


def invite(
    role: Annotated[Role, typer.Option(case_sensitive=False, help="What the key allows.")] = Role.CLIENT,
    name: Annotated[str | None, typer.Option(help="By which to revoke it.")] = None,
    address: Annotated[
        str | None, typer.Option(help="The broker's HOST:PORT, as the guest must dial it.")
    ] = None,
    grid: GridOption = None,
    config: ConfigOption = None,
) -> None:
    """Print a token with which other machines can join the grid. Keep it secret."""
    with command():
        broker, (public, secret) = broker_of(grid, config, Role.SERVICE), keys.new_pair()
        name, dialled = name or f"{role.value}-{secrets.token_hex(3)}", broker
        if address:
            dialled = addresses.find_broker(address if ":" in address else f"{address}:{broker.port}")
        with connection.standing(broker, Role.SERVICE) as link:
            link.ask(Invite(name, role, public), Ok, of_broker=True)
            print(keys.token(role, secret, link.keys.public[Role.SERVICE], dialled.ip, dialled.port))
        use = {
            Role.CLIENT: "a2client --join",
            Role.SUBMITTER: "aurora join",
            Role.SERVICE: "a2statesrv --join",
        }
        typer.echo(f"Use it as in `{use[role]} TOKEN`. `aurora revoke {name}` withdraws it.", err=True)
        if not address and ipaddress.ip_address(socket.gethostbyname(dialled.ip)).is_loopback:
            typer.echo(f"It names {dialled}, which only this machine can reach.", err=True)


def join(
    token: Annotated[str, typer.Argument(help="From `aurora invite`; - reads it from standard input.")],
) -> None:
    """Keep a token's key on this machine, and use its grid by default."""
    with command():
        role = serving.accept(token)
        print(f"This machine is a {role.value} of the grid at {addresses.default_broker(role)}.")


def list_keys(grid: GridOption = None, config: ConfigOption = None) -> None:
    """List the keys that the grid admits."""
    with command(), _as_operator(grid, config) as link:
        roles = link.ask(ListKeys(), Keyring, of_broker=True).roles
        rows = [[name, role.value] for name, role in sorted(roles.items())]
        print(connection.printable("\n".join(_table(["Key", "Role"], rows)).rstrip()))


def revoke(name: str, grid: GridOption = None, config: ConfigOption = None) -> None:
    """Stop admitting a key. Whoever is using it is shut out within a second."""
    with command(), _as_operator(grid, config) as link:
        link.ask(Revoke(name), Ok, of_broker=True)
        print(f"Revoked {name}.")


def forget(name: str, grid: GridOption = None, config: ConfigOption = None) -> None:
    """Say that a missing proxy or state store is gone for good, and give up what only it held."""
    with command(), _as_operator(grid, config) as link:
        if sys.stdin.isatty():
            typer.confirm(
                f"Runs and results that only {name} holds will be lost, even if it returns. Go on?",
                abort=True,
            )
        try:
            link.ask(Forget(name), Ok, of_broker=True)
        except GridError:
            link.ask(Forget(name), Ok)
        print(f"Forgot {name}.")
