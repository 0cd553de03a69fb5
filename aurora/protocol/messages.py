"""Every message on the wire.

Any message may be lost, repeated or overtaken. So a request is repeated until it is answered and
is safe to repeat, and a heartbeat carries a whole state, never a change. Whatever a lease writes
carries its run's epoch, and is refused once the run has moved on to a later one.
"""

import math
from enum import Enum, IntEnum
from typing import Annotated, Literal

import msgspec

VERSION = 1
# Larger data travels in pieces.
PIECE_BYTES = 1 << 20
MOST_MESSAGE_BYTES = 64 << 20
HEARTBEAT_SECONDS = 0.5
SILENCE_SECONDS = 4.0

Count = Annotated[int, msgspec.Meta(ge=0)]
# Becomes part of keys on disk.
Token = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-z]{1,64}\Z")]
# A simulated time and a generation.
Moment = tuple[float, int]
# The generation that comes after every event of an instant.
INSTANT_END = 2**31 - 1
NEVER: Moment = (math.inf, 0)
# A master's term and its count within the term.
Serial = tuple[int, int]


class Role(Enum):
    SERVICE = "service"
    SUBMITTER = "submitter"
    CLIENT = "client"


class Message(msgspec.Struct, tag=True, array_like=True):
    pass


class Ok(Message):
    pass


class Refused(Message):
    reason: str
    # Whether asking again later may succeed.
    for_now: bool = False


# What runs are made of. The proxy stores these, so they are maps, which can gain fields.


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
    size: Count
    sha256: Token


class Cut(msgspec.Struct):
    """Every unit at one simulated time, with no message in flight."""

    epoch: Count
    number: Count
    reached: float
    events: Count
    units: list[Blob]


class Chunk(msgspec.Struct):
    """Records. No row in it, or in a chunk published after it, is earlier than `since`."""

    since: float
    blob: Blob


class Package(msgspec.Struct):
    """All that the services know of a model."""

    code: Blob
    model: Blob
    # The minor version of Python that clients need, if the code ships by value.
    python: str | None
    units: Annotated[int, msgspec.Meta(ge=1)]
    lookahead: float
    # (from, to, lookahead) between units; None if any unit may send to any other.
    links: list[tuple[Count, Count, float]] | None
    start: float
    until: float
    # How many leases to start with, and whether to keep to that.
    leases: Annotated[int, msgspec.Meta(ge=1)]
    is_pinned: bool
    # For whoever fetches the results.
    report: bytes


class Failure(msgspec.Struct):
    """A model's error. Of several, the one with the least (stage, moment, tiebreak) counts."""

    stage: int
    moment: Moment
    tiebreak: tuple[int, ...]
    fault: bytes

    @property
    def order(self) -> tuple[int, Moment, tuple[int, ...]]:
        return self.stage, self.moment, self.tiebreak


class Lease(msgspec.Struct):
    id: LeaseId
    code: Blob
    model: Blob
    # The number of the lease that holds each unit.
    holders: list[Count]
    # The time of the cut to resume from, and this lease's units in it. None to start afresh.
    reached: float | None
    states: dict[int, Blob]
    proxy: str
    state_store: str
    message_store: str


class Stats(msgspec.Struct):
    clients_used: int = 0
    leases_lost: int = 0
    # Events that optimism has undone.
    rollbacks: int = 0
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


# To the broker.


class ProxyAlive(Message):
    name: Token
    # Differs each time the proxy starts.
    life: Token
    address: str


class FindMaster(Message):
    pass


class Master(Message):
    term: int
    life: str
    address: str


# To the master proxy.


class StoreAlive(Message):
    kind: Literal["state", "message"]
    name: Token
    address: str


class ClientAlive(Message):
    name: str
    python: str
    # Of the latest assignment that the client has.
    serial: Serial
    # How the worker that held that assignment died.
    crash: str | None = None
    is_leaving: bool = False


class Assignment(Message):
    serial: Serial
    lease: Lease | None


class Reserve(Message):
    run: Token
    id: Annotated[str, msgspec.Meta(min_length=1, max_length=200)]


class Reserved(Message):
    state_store: str


class Submit(Message):
    run: Token
    package: Package
    # Where to resume, if the submitter has run the start itself.
    cut: Cut | None


class Watch(Message):
    id: str
    chunks_seen: Count


class Status(Message):
    run: Token
    start: float
    until: float
    report: bytes
    state_store: str
    # Why the run is not running, if it is not.
    waiting_for: str | None
    time: float
    events: int
    stats: Stats
    chunks: list[Chunk]
    # Only once every chunk has been listed.
    outcome: Outcome | None


class Remove(Message):
    id: str


class CutSaved(Message):
    """A lease's part of a cut is in the state store. The last cut has a final in place of states."""

    lease: LeaseId
    cut: Count
    reached: float
    events: Count
    states: dict[int, Blob]
    chunks: list[Chunk]
    # What the snapshot and its upload took.
    seconds: float
    final: Blob | None = None
    failure: Failure | None = None


class GiveUp(Message):
    """The lease cannot go on, and another would fare no better."""

    lease: LeaseId
    outcome: Outcome


# To a state store.


class Put(Message):
    blob: Blob
    piece: Count
    data: memoryview


class Get(Message):
    blob: Blob
    piece: Count


class Piece(Message):
    data: memoryview


class Retain(Message):
    """Refuse writes before `epoch`, and free what the committed cut makes useless."""

    run: Token
    epoch: Count
    cut: tuple[Count, Count]


class Drop(Message):
    """To either kind of store: forget the run."""

    run: Token


# To a message store.


class Open(Message):
    run: Token
    epoch: Count
    leases: Annotated[int, msgspec.Meta(ge=1, le=100_000)]
    lookahead: float
    # Between leases.
    links: list[tuple[Count, Count, float]] | None
    until: float
    # A time at which an earlier epoch stopped. No lease passes it before all have reached it.
    barrier: float


class Steer(Message):
    run: Token
    epoch: Count
    cuts_wanted: Count


class Pace(Message):
    """An epoch so far."""

    rounds: int = 0
    time: float = -math.inf
    events: int = 0
    # Summed over the rounds: wall time, all leases' computing, and the slowest lease's.
    seconds: float = 0.0
    compute_seconds: float = 0.0
    slowest_seconds: float = 0.0
    # The earliest stop that has been posted, and whether some lease has run past it.
    stop: float = math.inf
    is_overshot: bool = False
    failure: Failure | None = None


class Exchange(Message):
    lease: LeaseId
    round: Count
    next: Moment
    # By receiving lease: the earliest event sent to it, and the block of them or its next piece.
    outputs: dict[Count, tuple[Moment, memoryview]]
    has_more: bool
    reached: float
    stop: float
    events: Count
    compute_seconds: float
    failure: Failure | None


class Step(IntEnum):
    RUN = 0
    # Some block is not complete; exchange again.
    GATHER = 1
    CUT = 2
    FINISH = 3
    HALT = 4


class Window(Message):
    step: Step
    # For FINISH, the end time.
    horizon: Moment
    inputs: dict[Count, memoryview]


# To a client's supervisor.


class WorkerAlive(Message):
    number: int
    serial: Serial


_EVERYONE = (FindMaster, Get, Put)
# What the holder of each key may ask for. A message's answer needs no permission.
PERMITTED: dict[Role, frozenset[type[Message]]] = {
    Role.SERVICE: frozenset({*_EVERYONE, ProxyAlive, StoreAlive, Retain, Drop, Open, Steer}),
    Role.SUBMITTER: frozenset({*_EVERYONE, Reserve, Submit, Watch, Remove}),
    Role.CLIENT: frozenset({*_EVERYONE, ClientAlive, CutSaved, GiveUp, Exchange, WorkerAlive}),
}
