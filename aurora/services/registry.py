"""The keys that a grid admits: those made with it, named after their roles, and those of invitations."""

import hashlib
from collections.abc import Mapping

import msgspec

from aurora.protocol.core import Disk
from aurora.protocol.messages import Admissions, Invite, Message, Ok, Refused, Revoke, Role

MOST_KEYS = 100_000


class Grant(msgspec.Struct):
    role: Role
    key: str
    # Kept, so that a late copy of its invitation cannot bring it back.
    is_revoked: bool = False


class Registry:
    def __init__(self, disk: Disk, founders: Mapping[Role, str]) -> None:
        self._disk = disk
        self._grants = {role.value: Grant(role, key) for role, key in founders.items()}
        for key in disk.sizes("key/"):
            name, grant = key.removeprefix("key/"), msgspec.msgpack.decode(disk.get(key) or b"", type=Grant)
            # A founding key may have been made anew since it was revoked.
            if self._grants.get(name, grant).key == grant.key:
                self._grants[name] = grant

    def roles(self) -> dict[str, Role]:
        return {name: grant.role for name, grant in self._grants.items() if not grant.is_revoked}

    def admissions(self) -> Admissions:
        roles = {grant.key: grant.role for grant in self._grants.values() if not grant.is_revoked}
        return Admissions(hashlib.sha256(msgspec.msgpack.encode(roles, order="sorted")).hexdigest(), roles)

    def change(self, request: Invite | Revoke) -> Message:
        name, grant = request.name, self._grants.get(request.name)
        if isinstance(request, Revoke):
            if grant is None:
                return Refused(f"no key is called {name}; `aurora keys` lists them")
            if name == Role.SERVICE.value:
                return Refused("that is the broker's own key, which every other key relies on")
            grant.is_revoked = True
        elif grant:
            return Ok() if grant.key == request.key else Refused(f"the name {name} is taken; choose another")
        elif len(self._grants) >= MOST_KEYS:
            return Refused(f"a grid issues at most {MOST_KEYS:,} keys")
        else:
            grant = self._grants[name] = Grant(request.role, request.key)
        self._disk.put(f"key/{name}", msgspec.msgpack.encode(grant))
        return Ok()
