"""What runs are made of. The proxy stores most of these, so they are maps, which can gain fields."""

import math
from typing import Annotated, Literal

import msgspec

MOST_UNITS = 100_000
MIB = 1 << 20
# A sweep's runs are leased in batches of about this long.
BATCH_SECONDS = 0.25

Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
# Small enough that one for each unit still fits in a Count.
Size = Annotated[int, msgspec.Meta(ge=0, le=2**42)]
Units = Annotated[int, msgspec.Meta(ge=1, le=MOST_UNITS)]
# Becomes part of keys on disk.
Token = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-z]{1,64}\Z")]
Name = Annotated[str, msgspec.Meta(min_length=1, max_length=200)]
Span = Annotated[float, msgspec.Meta(ge=0)]
Sync = Literal["auto", "conservative", "optimistic"]
# From, to and the lookahead.
Link = tuple[Count, Count, Span]
# A simulated time and a generation.
Moment = tuple[float, int]
# The generation that comes after every event of an instant.
INSTANT_END = 2**31 - 1
NEVER: Moment = (math.inf, 0)
HOLD: Moment = (-math.inf, 0)
# How far a feeder lets its session run: a moment, and how often it has asked for that one before.
Goal = tuple[float, int, int]
MOST_FEEDERS = 1024
Seat = Annotated[int, msgspec.Meta(ge=0, lt=MOST_FEEDERS)]


class LeaseId(msgspec.Struct, frozen=True, array_like=True):
    run: Token
    epoch: Count
    number: Count


class Blob(msgspec.Struct, frozen=True):
    """Bytes in a state store. A state is freed by the next cut; the rest lasts as long as its run."""

    lease: LeaseId
    cut: Count
    kind: Literal["package", "state", "result"]
    number: Count
    size: Size
    sha256: Token


class Shard(msgspec.Struct):
    """The states of the units before `end` that no earlier shard has. The first also has all other blobs."""

    end: Count
    # State stores that hold all of it, by name or by address. The first takes the writes.
    stores: Annotated[list[str], msgspec.Meta(min_length=1)]
    reserved_bytes: Count = 0


def shard_of(blob: Blob, shards: list[Shard]) -> Shard:
    return next(shard for shard in shards if blob.kind != "state" or blob.number < shard.end)


class Cue(msgspec.Struct):
    """One step of a session: events to take in, or a moment to run up to. The last one's is the end."""

    goal: Moment = HOLD
    events: bytes = b""
    is_last: bool = False


class Bookmark(msgspec.Struct, frozen=True):
    """A session's place in its cues: how many it has begun, and how far it is with the latest."""

    cues: Count = 0
    goal: Moment = HOLD
    is_last: bool = False
    is_reached: bool = False
    # Snapshots do not hold a stop.
    stop: float = math.inf

    @property
    def done(self) -> int:
        return self.cues - (not self.is_reached)


class Cut(msgspec.Struct):
    """Every unit at one simulated time, with no message in flight."""

    epoch: Count
    number: Count
    reached: float
    events: Count
    units: list[Blob]
    bookmark: Bookmark | None = None


class Chunk(msgspec.Struct):
    """Records, or a task's files. No row in it, or in a chunk published later, is earlier than `since`."""

    since: float
    blob: Blob
    # How many tasks it is from, numbered on from the blob's.
    units: int = 1


class Needs(msgspec.Struct, frozen=True):
    """What a package asks of clients. A zero or a None asks nothing."""

    systems: list[str] | None = None
    unit_bytes: Size = 0
    deadline_seconds: Span = 0.0
    whetstone: Span = 0.0
    dhrystone: Span = 0.0
    capability: str | None = None
    version: str | None = None
    # Python packages, as pip takes them.
    requirements: list[str] = []


class Profile(msgspec.Struct, frozen=True):
    """What a client offers. A zero or a None is not checked, but for the capability."""

    python: Name
    system: Name
    memory_bytes: Count = 0
    disk_bytes: Count = 0
    whetstone: Span | None = None
    dhrystone: Span | None = None
    capability: Name | None = None
    versions: list[Name] = []
    # The ID of the only run that it will serve.
    bound_to: Name | None = None
    # The same for all clients on one machine, with its number of cores.
    machine: tuple[Name, Count] | None = None
    # Whether its workers share memory.
    can_huddle: bool = False


class Package(msgspec.Struct):
    """All that the services know of a model."""

    code: Blob
    model: Blob
    # The minor version of Python that clients need, if the code ships by value.
    python: str | None
    units: Units
    lookahead: Span
    # Between units; None if any unit may send to any other.
    links: list[Link] | None
    start: float
    until: float
    # How many leases to start with, and whether to keep to that.
    leases: Units
    is_pinned: bool
    # For whoever fetches the results.
    report: bytes
    needs: Needs = Needs()
    # Whether its units are tasks, which need no rounds.
    is_tasks: bool = False
    # On a grid of its own, no other client will come, so it fails where it would wait.
    is_alone: bool = False
    sync: Sync = "conservative"
    # For forecasts of optimism: how many LPs it has, and what saving one's state costs for each event.
    lps: Count = 0
    saving_seconds: Span = 0.0
    # Whether its tasks are calls of a function, which can be batched and run twice.
    is_sweep: bool = False
    # Whether taking up a unit means replaying it from the start.
    is_replayed: bool = False
    # How many programs drive it, if it is a session.
    feeders: Annotated[int, msgspec.Meta(ge=0, le=MOST_FEEDERS)] = 0


class Failure(msgspec.Struct):
    """A model's error. Of several, the one with the least (stage, moment, tiebreak) counts."""

    stage: int
    moment: Moment
    tiebreak: tuple[int, ...]
    fault: bytes

    @property
    def order(self) -> tuple[int, Moment, tuple[int, ...]]:
        return self.stage, self.moment, self.tiebreak


class Seating(msgspec.Struct):
    """What leases that are all on one client need, to run rounds among themselves."""

    # Each one's.
    cores: list[Count]
    lookahead: Span
    links: list[Link] | None


class Rota(msgspec.Struct):
    """A lease's part in the rounds."""

    # The number of the lease that holds each unit.
    holders: list[Count]
    # How many leases this one stands for, numbered on from its own. They take turns in memory.
    shifts: Units
    # The time of the cut to resume from, and the shifts' units in it. None to start afresh.
    reached: float | None
    states: dict[int, Blob]
    # Lease n gets its inputs from number n modulo their count. The first also gives the horizons.
    message_stores: list[str]
    # The most that one lease may send to another in one exchange.
    piece_bytes: Count
    seating: Seating | None = None


class Lease(msgspec.Struct):
    id: LeaseId
    name: Name
    code: Blob
    model: Blob
    proxy: str
    shards: list[Shard]
    # For tasks, the first unit, and how many it may do.
    work: Rota | int
    units: Units = 1
    requirements: list[str] = []


class Totals(msgspec.Struct):
    """Committed work. Summed over all clients, these depend on the model alone."""

    events: int = 0
    messages: int = 0
    state_bytes: int = 0

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(
            self.events + other.events, self.messages + other.messages, self.state_bytes + other.state_bytes
        )

    def __sub__(self, other: "Totals") -> "Totals":
        return self + Totals(-other.events, -other.messages, -other.state_bytes)


class Gamble(msgspec.Struct, frozen=True, array_like=True):
    """How speculation has gone, in handlers run."""

    executed: Count = 0
    undone: Count = 0
    # Rollbacks that another LP's rollback caused.
    cascades: Count = 0
    # Whether any are neither committed nor undone, and whether the log has no room for more.
    is_ahead: bool = False
    is_full: bool = False


class Stats(msgspec.Struct):
    clients_used: int = 0
    leases_lost: int = 0
    # Events that optimism has undone.
    rollbacks: int = 0
    cascades: int = 0
    # Events that it has run, undone or not.
    speculated: int = 0
    # Returns to a cut, for any reason.
    replays: int = 0
    moves: int = 0
    cuts: int = 0
    rounds: int = 0


class Outcome(msgspec.Struct):
    """How a run ended: with each lease's share of the result, a model's fault, or another error."""

    end_time: float = 0.0
    events: int = 0
    finals: list[Blob] = []
    fault: bytes | None = None
    error: str | None = None
    # Why some of a sweep's units failed. What the others have published still counts.
    failed: list[tuple[int, str]] = []
    is_cancelled: bool = False
