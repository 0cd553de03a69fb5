"""Every message on the wire.

Any message may be lost, repeated or overtaken. So a request is repeated until it is answered and
is safe to repeat, and a heartbeat carries a whole state, never a change. Whatever a lease writes
carries its run's epoch, and is refused once the run has moved on to a later one.
"""

import math
from enum import Enum, IntEnum
from typing import Annotated, Literal

import msgspec

from aurora.protocol.chronicles import Chronicle
from aurora.protocol.runs import (
    MOST_FEEDERS,
    Blob,
    Bookmark,
    Chunk,
    Count,
    Cue,
    Cut,
    Failure,
    Gamble,
    Goal,
    Lease,
    LeaseId,
    Link,
    Moment,
    Name,
    Outcome,
    Package,
    Profile,
    Seat,
    Shard,
    Size,
    Span,
    Stats,
    Sync,
    Token,
    Totals,
    Units,
)

VERSION = 4
# Larger data travels in pieces.
PIECE_BYTES = 1 << 20
MOST_MESSAGE_BYTES = 64 << 20
MOST_SLOTS = 1024
MOST_CUE_BYTES = 4 << 20
MOST_PRINTED = 8192
HEARTBEAT_SECONDS = 0.5
# Who misses this many heartbeats is taken for dead.
MISSED_BEATS = 6
SILENCE_SECONDS = MISSED_BEATS * HEARTBEAT_SECONDS
# The same for a feeder, whose loss changes a result, and for one that has yet to be started.
FEEDER_SECONDS, JOIN_SECONDS = 10.0, 300.0

# A master's term and a count within the term.
Serial = tuple[Annotated[int, msgspec.Meta(ge=0, le=2**29)], Count]
# A host and a port, and then the server's key unless it is the broker's.
Address = Annotated[str, msgspec.Meta(pattern=r"^(tcp://)?[\w.-]{1,253}(:\d{1,5})?(#[!-~]{40})?\Z")]
State = Literal["waiting", "running", "paused", "finished", "failed", "cancelled"]
Key = Annotated[str, msgspec.Meta(min_length=40, max_length=40)]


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


# To the broker.


class FindMaster(Message):
    # The edition of the list of keys that the caller has. None if it admits no callers of its own.
    edition: str | None = None


class Admissions(msgspec.Struct):
    edition: str
    roles: dict[Key, Role]


class Master(Message):
    term: int
    name: str
    life: str
    address: str
    admissions: Admissions | None


class ProxyAlive(Message):
    name: Token
    # Differs each time the proxy starts.
    life: Token
    # The machine and file of its data. A new name in an old seat means that the old data is gone.
    seat: Token
    address: Address
    # How often it has started, which tells a late heartbeat from an earlier life.
    starts: Count = 0
    edition: str = ""
    is_replica: bool = True
    # Which grid its ledger is from, how far that has got, and whether it has any runs.
    origin: str = ""
    position: Serial = (0, 0)
    has_runs: bool = False
    # From a master: its term and a count, and the standbys that have all that it has committed.
    testament: Serial = (0, 0)
    heirs: list[Token] = []


class Council(Message):
    """The broker's heartbeat to a proxy."""

    master: Master | None
    beat_seconds: float
    # The latest list of heirs that the broker has on disk.
    testament: Serial
    standbys: dict[Token, Address]


class Replicate(Message):
    """To a standby: changes to the ledger. With no `after`, they replace all that it has."""

    origin: str
    after: Serial | None
    position: Serial
    items: dict[str, bytes | None]


class Relay(Message):
    standby: Token
    changes: Replicate


class Invite(Message):
    name: Name
    role: Role
    key: Key


class Revoke(Message):
    name: Name


class ListKeys(Message):
    pass


class Keyring(Message):
    roles: dict[str, Role]


class Forget(Message):
    """To the broker about a proxy, or to the master about a state store: its data is gone for good."""

    name: Name


# To the master proxy.


class StoreAlive(Message):
    kind: Literal["state", "message"]
    name: Token
    seat: Token
    address: Address
    # 0 for no limit.
    capacity_bytes: Count = 0
    is_backup: bool = False
    # 0 if it takes no part in replication.
    replication_seconds: Span = 0.0
    used_bytes: Count = 0
    is_full: bool = False
    # Some runs that clients have written to, and that no submitter or master has vouched for.
    strays: list[Token] = []


class SlotState(msgspec.Struct):
    """One core of a client."""

    # Of the latest assignment that it has.
    serial: Serial = (0, 0)
    # Whether it will run more windows, and whether it has handed that assignment back.
    is_open: bool = True
    has_declined: bool = False
    # How the worker that held that assignment died.
    crash: str | None = None
    # How long its present window or task has taken.
    busy_seconds: Span = 0.0


class ClientAlive(Message):
    name: Name
    beat: Count
    profile: Profile
    slots: Annotated[list[SlotState], msgspec.Meta(min_length=1, max_length=MOST_SLOTS)]
    # Where it takes leases, if it is a push client.
    address: Address | None
    credited: Serial
    mood: Literal["staying", "leaving", "gone"]
    # Why its owner needs the machine for now.
    away: Name | None = None


class Assignment(Message):
    serial: Serial
    slot: Count
    lease: Lease | None
    # From a supervisor to its worker: after how many windows to hand the lease back.
    windows: Count | None = None


class Briefing(Message):
    """The master's heartbeat to a client."""

    credited: Serial
    # By run, unless the client has them already.
    credits: dict[str, Totals] | None
    # It holds nothing, and either asked to leave or is bound to a run that is over.
    may_go: bool


class Reserve(Message):
    run: Token
    id: Name
    units: Units
    unit_bytes: Size
    package_bytes: Size


class Reserved(Message):
    # Changes if the stores do, and then the upload must begin again.
    ticket: Serial
    shards: list[Shard]


MOVED = Refused("the state stores changed during the upload")


class Submit(Message):
    run: Token
    ticket: Serial
    package: Package


class Watch(Message):
    id: str
    chunks_seen: Count


class Standing(msgspec.Struct):
    """Where a run stands."""

    id: str
    state: State
    waiting_for: str | None
    # Why clients cannot take it, by name.
    unfit: dict[str, str]
    start: float
    until: float
    time: float
    events: int
    slots: int
    stats: Stats
    # Why it is slow, if that is known.
    note: str | None
    # Whether its time and events count tasks.
    is_tasks: bool = False
    events_per_second: float = 0.0
    seconds_left: float | None = None
    # Which units it is waiting on, and why.
    held_back_by: str | None = None


class Status(Message):
    run: Token
    standing: Standing
    report: bytes
    # The live state stores that have its results.
    stores: list[str]
    chunks: list[Chunk]
    # Only once every chunk has been listed.
    outcome: Outcome | None


class Remove(Message):
    id: str


class Order(Message):
    id: str
    verb: Literal["pause", "resume", "cancel"]


class Recount(Message):
    id: str


class Story(Message):
    run: Token
    standing: Standing
    chronicle: Chronicle
    fault: bytes | None
    error: str | None


class Printed(Message):
    """Some of what a lease has written to its standard output and error. It may be lost."""

    lease: LeaseId
    text: Annotated[str, msgspec.Meta(max_length=MOST_PRINTED)]


class Survey(Message):
    pass


class ClientRow(msgspec.Struct):
    name: str
    profile: Profile
    is_push: bool
    # The ID of the run on each of its cores.
    slots: list[str | None]
    away: str | None = None
    silent_seconds: float = 0.0


class StoreRow(msgspec.Struct):
    alive: StoreAlive
    reserved_bytes: int


class Absentee(msgspec.Struct):
    """One that has lately fallen silent."""

    kind: Literal["client", "state", "message"]
    name: str
    silent_seconds: float


class Overview(Message):
    runs: list[Standing]
    clients: list[ClientRow]
    stores: list[StoreRow]
    # The master's name, then its heirs'.
    proxies: list[str]
    missing: list[Absentee] = []
    term: int = 0


class CutSaved(Message):
    """A lease's part of a cut is in the state stores. The final cut has a final in place of states."""

    lease: LeaseId
    cut: Count
    reached: float
    # Since the lease began.
    totals: Totals
    states: dict[int, Blob]
    chunks: list[Chunk]
    # What the snapshot and its upload took.
    seconds: Span = 0.0
    # Whether the epoch ends with it.
    is_last: bool = False
    final: Blob | None = None
    failure: Failure | None = None
    bookmark: Bookmark | None = None


class TaskDone(Message):
    lease: LeaseId
    files: Blob
    # How many of the lease's units it has done, and in what time.
    units: Units = 1
    seconds: Span = 0.0


class GiveUp(Message):
    lease: LeaseId
    # Whose fault: this client lacks something or is cut off, the model cannot be rolled back, another
    # attempt may succeed, or none would.
    blame: Literal["client", "link", "optimism", "attempt", "run"]
    outcome: Outcome


class Feed(Message):
    """One call on a session. A feeder makes the next only when this one is done."""

    run: Token
    feeder: Seat
    life: Token
    call: Count
    goal: Goal
    events: Annotated[bytes, msgspec.Meta(max_length=MOST_CUE_BYTES)] = b""
    wants_cut: bool = False
    # The end time, once it has finished.
    until: float | None = None


class Fed(Message):
    is_done: bool
    waiting_for: str | None
    lost: list[int]
    # Whether the run has ended, well or badly.
    is_over: bool
    events: int
    stop: float
    # If it was wanted: the cut, where its blobs are, and how many chunks of records it has published.
    cut: Cut | None = None
    shards: list[Shard] = []
    chunks: int = 0


class FeederAlive(Message):
    run: Token
    feeder: Seat
    life: Token
    is_leaving: bool = False


class Agreed(Message):
    """The earliest arrival that a lockstep group holds."""

    round: Annotated[int, msgspec.Meta(ge=-1, le=2**62)] = -1
    time: float = -math.inf
    # Feeders that hold no more; those that have gone; and of these, those that may have held some.
    spent: frozenset[Seat] = frozenset()
    gone: frozenset[Seat] = frozenset()
    lost: frozenset[Seat] = frozenset()


class Gather(Message):
    """A feeder's heartbeat to its group, and with a time its part in the round after `last`."""

    group: Name
    feeders: Annotated[int, msgspec.Meta(ge=1, le=MOST_FEEDERS)]
    feeder: Seat
    life: Token
    last: Agreed
    time: float | None = None
    is_leaving: bool = False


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


class Copy(Message):
    """Fetch these from another state store."""

    source: Address
    blobs: Annotated[list[Blob], msgspec.Meta(min_length=1)]


class Retain(Message):
    """Refuse writes before `epoch`, and free what the committed cut makes useless."""

    run: Token
    epoch: Count
    cut: tuple[Count, Count]


class Ping(Message):
    """To either kind of store."""


class Drop(Message):
    """To either kind of store: forget the run."""

    run: Token


# To a message store.


class Open(Message):
    # A store that has restarted has another name, and must not take up its predecessor's part.
    store: Token
    run: Token
    epoch: Count
    leases: Units
    lookahead: Span
    # Between leases.
    links: list[Link] | None
    until: float
    # A time at which an earlier epoch stopped. No lease passes it before all have reached it.
    barrier: float
    sync: Sync
    # For the lead store of a session.
    bookmark: Bookmark | None = None
    may_huddle: bool = False


class Steer(Message):
    run: Token
    epoch: Count
    cuts_wanted: Count
    # Whether the next cut is to end the epoch.
    is_ending: bool
    # A session's cues, by their numbers from 0.
    cues: dict[Count, Cue] = {}


class Pace(Message):
    """An epoch so far."""

    rounds: int = 0
    time: float = -math.inf
    events: int = 0
    # Summed over the rounds: wall time, all leases' computing, and the slowest lease's.
    seconds: float = 0.0
    compute_seconds: float = 0.0
    slowest_seconds: float = 0.0
    # The earliest stop or error that has been posted, and whether some lease has run past a stop.
    limit: float = math.inf
    is_overshot: bool = False
    failure: Failure | None = None
    # How far leases may have run ahead in the open round, and how running ahead has gone.
    venture: float | None = None
    gamble: Gamble = Gamble()
    # Of a session: its place, and the first cue that the store lacks.
    bookmark: Bookmark | None = None
    next_cue: int = 0
    gvt: float = -math.inf
    # Leases by number: one that has not posted, and the one with the earliest event.
    absent: Count | None = None
    earliest: Count = 0
    # Each lease's events, and its computing.
    loads: list[tuple[int, float]] = []
    # The rounds in huddles, which `rounds` leaves out.
    laps: int = 0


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
    compute_seconds: Span
    failure: Failure | None
    is_leaving: bool
    gamble: Gamble
    # The rounds of its huddle since the last post.
    laps: Count = 0


class Missing(Message):
    """A lease has long been waiting in a huddle for that one."""

    lease: LeaseId
    number: Count


class Step(IntEnum):
    RUN = 0
    # Some block is not complete; exchange again.
    GATHER = 1
    CUT = 2
    LAST_CUT = 3
    FINISH = 4
    HALT = 5
    # Both commit what is before GVT. The first then runs ahead, and the second undoes the rest.
    SPECULATE = 6
    RETREAT = 7


class Window(Message):
    step: Step
    # For FINISH, the end time.
    horizon: Moment
    inputs: dict[Count, memoryview]
    gvt: Moment = (-math.inf, 0)
    # The last stretch of simulated time before the horizon, which is to be run after posting.
    overlap: Span = 0.0
    # Of a session: events from outside, for all leases, and its place once they are taken in.
    injections: list[bytes] = []
    bookmark: Bookmark | None = None
    # Up to when the leases may go on in a huddle.
    huddle_end: Moment | None = None


# To a client's supervisor.


class WorkerAlive(Message):
    token: Token
    serial: Serial
    beat: Count
    # Run under that assignment.
    windows: Count
    # How long its present task has taken, 0 in a window, and None while it loads or has no work.
    busy_seconds: Span | None
    # Since it started, by activity.
    seconds: dict[str, Span]


# What the holder of each key may ask for. A message's answer needs no permission.
PERMITTED: dict[Role, frozenset[type]] = {
    Role.SERVICE: frozenset(
        {FindMaster, Get, Ping, ProxyAlive, StoreAlive, Replicate, Relay, Survey}
        | {Copy, Retain, Drop, Open, Steer, Assignment, Invite, Revoke, ListKeys, Forget}
    ),
    Role.SUBMITTER: frozenset(
        {FindMaster, Get, Ping, Put, Reserve, Submit, Watch, Remove, Survey}
        | {Feed, FeederAlive, Gather, Order, Recount}
    ),
    Role.CLIENT: frozenset(
        {FindMaster, Get, Put, ClientAlive, CutSaved, TaskDone, GiveUp, Exchange, Ping, WorkerAlive, Printed}
        | {Missing}
    ),
}
