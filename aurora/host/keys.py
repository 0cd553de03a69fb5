"""A grid's CURVE keys: one pair for each role. Services also serve under theirs."""

import contextlib
import tempfile
from pathlib import Path

import msgspec
import zmq

from aurora import folders
from aurora.protocol.core import GridError
from aurora.protocol.messages import Role


class Keys(msgspec.Struct):
    """As Z85 text. A machine has only the secrets of the roles that it may play."""

    public: dict[Role, str]
    secret: dict[Role, str]

    def only(self, role: Role) -> "Keys":
        return Keys(self.public, {role: self.secret[role]})


def generate() -> Keys:
    pairs = {role: [key.decode() for key in zmq.curve_keypair()] for role in Role}
    return Keys(
        {role: pair[0] for role, pair in pairs.items()}, {role: pair[1] for role, pair in pairs.items()}
    )


def load(role: Role) -> Keys:
    """This machine's keys for a role. The first program to run makes the keys of all roles."""
    folder = folders.home() / "keys"
    if not folder.exists():
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        keys = generate()
        with tempfile.TemporaryDirectory(dir=folder.parent) as parent:
            draft = Path(parent, "keys")
            draft.mkdir(mode=0o700)
            for each in Role:
                folders.write_whole(draft / f"{each.value}.key", msgspec.json.encode(keys.only(each)))
            # Programs that start together race to here, and all use the winner's keys.
            with contextlib.suppress(OSError):
                draft.rename(folder)
    path = folder / f"{role.value}.key"
    try:
        return msgspec.json.decode(path.read_bytes(), type=Keys).only(role)
    except (OSError, KeyError, msgspec.DecodeError) as error:
        raise GridError(
            f"{path} is missing or damaged; copy it from the broker's machine ({error})"
        ) from None
