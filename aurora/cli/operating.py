"""The commands that let machines into a standing grid, and shut them out."""

import ipaddress
import secrets
import socket
import sys
from typing import Annotated

import typer

from aurora.cli import serving
from aurora.cli.terminal import ConfigOption, GridOption, broker_of, command, table
from aurora.grid import connection
from aurora.host import addresses, keys
from aurora.protocol.core import GridError
from aurora.protocol.messages import Forget, Invite, Keyring, ListKeys, Ok, Revoke, Role


def _as_operator(grid: str | None, config: ConfigOption) -> connection.Connection:
    return connection.standing(broker_of(grid, config, Role.SERVICE), Role.SERVICE)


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
        print(connection.printable("\n".join(table(["Key", "Role"], rows)).rstrip()))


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
