"""Room in the state stores for packages that are on their way."""

from dataclasses import dataclass, field

from aurora.protocol.messages import MOVED, Message, Refused, Reserve, Reserved, Serial, Submit
from aurora.protocol.runs import Shard
from aurora.services import storage
from aurora.services.ledger import Entry
from aurora.services.term import Term

# A submitter asks again every second while it uploads.
ABANDONED_SECONDS = 600.0


@dataclass
class Upload:
    request: Reserve
    heard_at: float
    ticket: Serial = (0, 0)
    shards: list[Shard] = field(default_factory=list)
    addresses: list[Shard] = field(default_factory=list)
    seats: dict[str, str] = field(default_factory=dict)


class Uploads:
    def __init__(self, term: Term) -> None:
        self._term, self._began_at = term, term.core.now
        self._uploads: dict[str, Upload] = {}

    def shards(self) -> list[Shard]:
        return [shard for upload in self._uploads.values() for shard in upload.shards]

    def id_of(self, run: str) -> str | None:
        return self._uploads[run].request.id if run in self._uploads else None

    def reserve(self, request: Reserve) -> Message:
        term, live = self._term, self._term.stores("state")
        upload = self._uploads.get(request.run) or Upload(request, term.core.now)
        upload.heard_at = term.core.now

        if not self._stands(upload):
            upload.shards = []
            shards = storage.reserve(request, list(live.values()), term.reserved())
            if isinstance(shards, Refused):
                # More stores may be about to make themselves known.
                return Refused(shards.reason, shards.for_now or not term.roster.is_complete(term.core.now))
            upload.shards, upload.ticket = shards, term.roster.serial()
            upload.addresses = [Shard(shard.end, [live[shard.stores[0]].address]) for shard in shards]
            term.ledger.note_garbage(request.run, shards[0].stores[0], is_provisional=True)
            upload.seats |= {shard.stores[0]: live[shard.stores[0]].seat for shard in shards}
            self._uploads[request.run] = upload
        return Reserved(upload.ticket, upload.addresses)

    def _stands(self, upload: Upload) -> bool:
        """Whether its stores are still where they were, with room."""
        live = self._term.stores("state")
        stores = [live.get(shard.stores[0]) for shard in upload.shards]
        addresses = [[store.address] for store in stores if store and not store.is_full]
        return bool(stores) and addresses == [shard.stores for shard in upload.addresses]

    def may_resume(self, run: str) -> bool:
        return run in self._uploads or self._term.core.now - self._began_at < ABANDONED_SECONDS

    def complete(self, request: Submit) -> Entry | Refused:
        upload, package = self._uploads.get(request.run), request.package
        if upload is None or upload.ticket != request.ticket or not self._stands(upload):
            return MOVED
        units = [unit for link in package.links or () for unit in link[:2]]
        if max(units, default=0) >= package.units or upload.request.units != (
            1 if package.is_tasks else package.units
        ):
            return Refused(f"the package does not describe its {package.units} units")
        if not (package.code.kind == package.model.kind == "package" and package.start <= package.until):
            return Refused("the package is not well formed")
        del self._uploads[request.run]
        return Entry(request.run, upload.request.id, upload.shards, package, seats=upload.seats)

    def expire(self) -> None:
        for run, upload in list(self._uploads.items()):
            if self._term.core.now - upload.heard_at > ABANDONED_SECONDS:
                del self._uploads[run]
