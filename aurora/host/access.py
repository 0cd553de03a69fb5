"""For servers that are not on ZeroMQ: addresses, and the token that a caller shows."""

import ipaddress
import secrets
import socket
from pathlib import Path
from urllib.parse import urlsplit

from aurora import folders

HEADER = "authorization"
LEAST_TOKEN_LETTERS = 16


def resolve(address: str, usual_port: int = 0) -> tuple[str, bool]:
    """As HOST:PORT, and whether the host is only this machine's loopback."""
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname or "127.0.0.1", usual_port if parts.port is None else parts.port
        found = [ipaddress.ip_address(each[4][0]) for each in socket.getaddrinfo(host, port)]
    except (ValueError, OSError) as error:
        raise ValueError(f"{address} is not an address such as 127.0.0.1:{usual_port}: {error}") from None
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}", all(each.is_loopback for each in found)


def credential(path: Path, may_make: bool = False) -> str:
    """The header's value for the token in a file."""
    if may_make and not path.exists():
        folders.write_whole(path, secrets.token_urlsafe(32).encode() + b"\n")
    token = path.read_text("utf-8-sig").strip()
    if not (len(token) >= LEAST_TOKEN_LETTERS and token.isascii() and token.isprintable()):
        raise ValueError(
            f"{path} must hold a token: one line of at least {LEAST_TOKEN_LETTERS} ASCII characters"
        )
    return f"Bearer {token}"
