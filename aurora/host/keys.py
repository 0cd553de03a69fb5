"""CURVE keys. A grid is founded with one pair for each role, and each invitation adds a pair."""

import base64
import socket
import zlib
from pathlib import Path

import msgspec
import zmq
from zmq.utils import z85

from aurora import folders
from aurora.protocol.core import GridError
from aurora.protocol.messages import Role

_PREFIX = "aurora-"


class Keys(msgspec.Struct, omit_defaults=True):
    """As Z85 text. The public key of the role SERVICE is the broker's."""

    public: dict[Role, str]
    # A machine has only the secrets of the roles that it may play.
    secret: dict[Role, str]
    # The host and port of the broker that invited it.
    broker: tuple[str, int] | None = None

    def only(self, role: Role) -> "Keys":
        return Keys(self.public, {role: self.secret[role]}, self.broker)


def new_pair() -> tuple[str, str]:
    public, secret = zmq.curve_keypair()
    return public.decode(), secret.decode()


def generate() -> Keys:
    pairs = {role: new_pair() for role in Role}
    return Keys(
        {role: pair[0] for role, pair in pairs.items()}, {role: pair[1] for role, pair in pairs.items()}
    )


def _read(path: Path, role: Role) -> Keys:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Keys).only(role)
    except (OSError, KeyError, msgspec.DecodeError) as error:
        raise GridError(
            f"{path} is missing or damaged; join again with a token from `aurora invite` ({error})"
        ) from None


def founding(role: Role) -> Keys:
    """The keys of a grid whose broker is on this machine. The first program to need them makes them."""
    folder = folders.home() / "keys"
    if not folder.exists():
        keys = generate()
        folders.make_once(
            folder, {f"{each.value}.key": msgspec.json.encode(keys.only(each)) for each in Role}
        )
    return _read(folder / f"{role.value}.key", role)


def _invitation(role: Role) -> Path:
    return folders.home() / "invitations" / f"{role.value}.key"


def joined(role: Role) -> Keys | None:
    return _read(_invitation(role), role) if _invitation(role).exists() else None


def load(role: Role, host: str, port: int) -> Keys:
    """This machine's keys for a role, on the grid of that broker."""
    invited = joined(role)
    if invited is None and any(map(joined, Role)) and not (folders.home() / "keys").exists():
        raise GridError(
            f"this machine has no {role.value}'s key; `aurora invite --role {role.value}` makes one"
        )
    if invited is None or invited.broker is None:
        return founding(role)
    try:
        is_same = (socket.gethostbyname(host), port) == (
            socket.gethostbyname(invited.broker[0]),
            invited.broker[1],
        )
    except OSError:
        is_same = (host, port) == invited.broker
    return invited if is_same or not (folders.home() / "keys").exists() else founding(role)


def token(role: Role, secret: str, broker_key: str, host: str, port: int) -> str:
    body = msgspec.msgpack.encode((role, z85.decode(secret), z85.decode(broker_key), host, port))
    return _PREFIX + base64.b32encode(zlib.crc32(body).to_bytes(4) + body).decode().rstrip("=").lower()


def read_token(text: str, wanted: Role | None = None) -> tuple[Role, Keys]:
    letters = "".join(text.split()).lower().removeprefix(_PREFIX)
    try:
        data = base64.b32decode(letters + "=" * (-len(letters) % 8), casefold=True)
        if zlib.crc32(data[4:]).to_bytes(4) != data[:4]:
            raise ValueError
        role, secret, server, host, port = msgspec.msgpack.decode(
            data[4:], type=tuple[Role, bytes, bytes, str, int]
        )
    except ValueError:
        raise GridError("that is not a whole token; copy the line that `aurora invite` printed") from None
    if wanted not in (None, role):
        raise GridError(
            f"that token is for a {role.value}; make one with `aurora invite --role {wanted.value}`"
        )
    return role, Keys(
        {Role.SERVICE: z85.encode(server).decode()}, {role: z85.encode(secret).decode()}, (host, port)
    )


def join(text: str, wanted: Role | None = None) -> Role:
    """Keep the keys in a token, in place of an earlier token's for that role."""
    role, keys = read_token(text, wanted)
    _invitation(role).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folders.write_whole(_invitation(role), msgspec.json.encode(keys))
    return role
