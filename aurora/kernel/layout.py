"""The kernel's memory, which the compiled core, compiled handlers and the engine all use."""

from enum import IntEnum
from typing import Annotated

from aurora.kernel.structs import I16, I32, INLINE, Ptr, Struct, size_of

# An event's rank is its generation above its priority, which is biased so that ranks sort as keys do.
GENERATION_SHIFT = 32
PRIORITY_BIAS = 2**31
MOST_GENERATIONS = 20_000_000
# The sender of an injected event.
OUTSIDE = -1
LAST_RANK = 2**63 - 1

# An event's serial is its sender's send count above its kind, the number of its payload's shape.
COUNT_SHIFT = 16
KIND_MASK = 0x7FFF
# Set in a kind whose payload does not fit in the event: `first` points at it, `second` is its size.
SPILLED = 0x8000
INLINE_BYTES = 16
# Hooks are dispatched as payloads are, so they have kinds too.
START, FINISH, NOTHING, PICKLED = range(4)
# What opens a plugin's window.
WINDOWS = OWN_EVENT, SHORT_MESSAGE, LONG_MESSAGE = range(4, 7)
# How often app_run may return and leave one message untaken.
MOST_RERUNS = 1_000_000

CACHE_LINE = 64

# While MUTED, code draws as usual, but nothing that it sends, records, counts or stops has any effect.
IDLE, RUNNING, FINISHING, MUTED = range(4)
# Why the core returned.
DONE, SPENT, FAILED, NEEDS_HANDLER, NEEDS_TRACE, FULL = range(6)
# Whether what a handler does takes effect, is logged so that it can be undone, or only repeats the log.
DIRECT, LOGGING, REPLAYING = range(3)
UNDECIDED, COMMITTED, UNDONE = range(3)
PAGE_DEEDS = 64
# How a plain payload is rebuilt from its words.
MAKE_NONE, MAKE_BOOL, MAKE_INT, MAKE_FLOAT, MAKE_TUPLE, MAKE_ANY = range(6)
# A payload with more numbers or deeper nesting is pickled, and then only plain classes can read it.
MOST_WORDS = 256
MOST_DEPTH = 8
# An exact sum of doubles, in base 2**32, whose unit is 2**-1074. The last limb says that it is in use.
LIMBS = 68


class Rule(IntEnum):
    """The rules that the core checks. faults.py words them."""

    KEPT = 0
    UNKNOWN_RECEIVER = 1
    NO_LINK = 2
    SHORT_DELAY = 3
    EARLY_TIME = 4
    WIDE_PRIORITY = 5
    SEND_AT_FINISH = 6
    ENDLESS_INSTANT = 7
    FOREIGN_HANDLE = 8
    NOT_FINITE = 9
    EMPTY_RANGE = 10
    BAD_BOUNDS = 11
    BAD_SCALE = 12
    BAD_TRIANGLE = 13
    BAD_SHAPE = 14
    BAD_RATE = 15
    BAD_TRIALS = 16
    BAD_WEIGHTS = 17
    NO_MESSAGE = 18
    OUTSIDE_WINDOW = 19
    PAST_EVENT = 20
    NEGATIVE_COUNT = 21
    MESSAGE_LEFT = 22
    GAVE_UP = 23


class Form(IntEnum):
    """What a part of a wrapped payload is."""

    NONE = 1
    BOOL = 2
    INT = 3
    FLOAT = 4
    TEXT = 5
    TUPLE = 6
    MEMBER = 7
    DICT = 8
    OBJECT = 9


class Buffer(Struct):
    """Bytes that grow."""

    data: int
    size: int
    capacity: int


class Event(Struct):
    time: float
    rank: int
    sender: I32
    target: I32
    serial: int
    first: int
    second: int


class Header(Struct):
    """The start of an LP's row. A compiled LP's fields follow it; a plain LP's object does."""

    rng_low: int
    rng_high: int
    sends: int
    digest: int
    # The first of this LP's statistics, counting from 1.
    cells: I32
    # Twice the number of its class, plus 1 if it is traced.
    sort: I32


class Agenda(Struct):
    """It follows the header of a plugin's unit, and a native plugin's state follows it."""

    # Where a plain LP's row has its object.
    object: int
    # The unit's own next event: as it last said, and as the calendar has it.
    reported: float
    scheduled: float
    handle: int


class Message(Struct):
    """aurora_message, in include/aurora.h."""

    time: float
    sender: int
    data: int
    size: int


class Window(Struct):
    """What the running plugin has been given, and what it has done about it."""

    is_own: int
    has_message: int
    is_ended: int
    has_reported: int
    has_progressed: int
    message: Annotated[Message, INLINE]


class Chunk(Struct):
    """Events follow it."""

    next: "Chunk"
    count: int


class Bucket(Struct):
    chunk: Chunk
    count: int
    earliest: float


class Calendar(Struct):
    # The events of the open bucket that are still to run, in order.
    cursor: Event
    end: Event
    late: Annotated[Buffer, INLINE]
    # New events wait in the tray, up to `vacancy`, unless they are within `soon` ticks of the origin.
    tray: Event
    vacancy: Event
    soon: float
    origin: float
    ticks_per_time: float
    opened: int
    base: int
    buckets: Bucket
    occupied: Ptr[int]
    spare: Chunk
    # The latest block that chunks were cut from. Each starts with the address of the one before.
    slab: int
    slab_size: int
    count: int
    run: Annotated[Buffer, INLINE]
    scratch: Annotated[Buffer, INLINE]
    bins: Annotated[Buffer, INLINE]
    crowds: Annotated[Buffer, INLINE]


class Outbox(Struct):
    """Events for one destination, each followed by its spilled payload, and the least of their keys."""

    events: Annotated[Buffer, INLINE]
    time: float
    rank: int


class Entry(Struct):
    """The handler of one kind of payload in one class."""

    function: int
    # For a plain class: the Python function, and the MAKE_ steps for its argument, if it takes one.
    callable: int
    steps: Ptr[int]
    # For a native plugin, whose `callable` is a C function: its aurora_client.
    client: int


class Cell(Struct):
    """One statistic of one LP. An LP's cells form a tree that branches on the bits of the name."""

    name: I32
    lp: I32
    left: I32
    right: I32
    # A tally holds count, mean and summed squared deviations; a level, since when, value and area.
    a: float
    b: float
    c: float
    low: float
    high: float


class Ring(Struct):
    """A compiled LP's FIFO."""

    data: int
    head: int
    length: int
    capacity: int


class Links(Struct):
    starts: Ptr[int]
    neighbors: Ptr[I32]
    # Each LP's neighbours again, by id and then by lookahead.
    sorted: Ptr[I32]
    # Null if every link has the kernel's lookahead.
    lookaheads: Ptr[float]


class Pairs(Struct):
    data: int
    room: int
    count: int


class Recent(Struct):
    """Bit i is set if the LP's send with the count `newest - i` is to itself, and still to run."""

    newest: int
    bits: int


class Deed(Struct):
    """An event that has run speculatively. It owns the event's payload, unless it has been undone."""

    event: Annotated[Event, INLINE]
    state: I32
    # Whether the event had been cancelled.
    is_skipped: I32
    # Numbers of deeds of its LP: the one before, and the latest up to this that saved the state.
    previous: int
    anchor: int
    # Offsets in the notes: any saved state, and then its effects.
    start: int
    effects: int
    end: int
    # Its LP's digest afterwards, and what it adds to the kernel's counts.
    digest: int
    events: int
    own_events: int


class Page(Struct):
    """Bounds on the undecided deeds among a run of them, so that a commit can pass over it."""

    earliest: float
    anchor: int


class Past(Struct):
    """An LP's latest deed, the earliest that has just been undone, and its retracted events' count."""

    last: int
    undone_from: int
    retracted: int
    # No deed of its is later, which saves looking at the latest.
    time: float


class Keeping(Struct):
    """How to save the state of one sort: some of its row, its FIFOs by offset and item size, and objects."""

    size: int
    rings: Ptr[int]
    ring_count: int
    has_objects: int
    is_light: int


class Log(Struct):
    scratch: int
    pasts: Past
    keepings: Keeping
    # Numbers and offsets keep counting when the front of these is cut off, at their bases.
    deeds: Annotated[Buffer, INLINE]
    notes: Annotated[Buffer, INLINE]
    pages: Annotated[Buffer, INLINE]
    deeds_base: int
    notes_base: int
    # Deeds: the first kept, the first that must be, the first of this round, and the next.
    first: int
    needed: int
    fresh: int
    count: int
    room: int
    # The bytes of payloads and output that deeds have ever held. The room grows as they are freed.
    outside: int
    gvt_time: float
    gvt_generation: int
    # The time of the latest committed event.
    reached: float
    # Stubs that are still to be dealt with, and hashes of the events that they have condemned.
    retractions: Annotated[Buffer, INLINE]
    retracted: Annotated[Pairs, INLINE]
    # The LPs to restore, the deeds that one of them must replay, and the one whose state it starts from.
    unwound: Annotated[Buffer, INLINE]
    replays: Annotated[Buffer, INLINE]
    reverting: int
    # In a replay, how far before the end of the notes the same effects were first logged, and where they end.
    replay_distance: int
    replay_end: int
    is_in_handler: int
    # Python functions.
    keep: int
    revert: int
    undecided: int
    executed: int
    undone: int
    cascades: int


class Kernel(Struct):
    """It starts on a cache line. An `event` that straddled two would cost a third of the speed."""

    event: Annotated[Event, INLINE]
    draft: Annotated[Event, INLINE]
    lp: Header
    entry: Entry
    phase: I32
    mode: I32
    rule: int
    horizon_time: float
    horizon_rank: int
    size: int
    lookahead: float
    # For each LP, the address of its row, or 0 if another lease holds it.
    where: Ptr[int]
    # For each LP, its outbox, or -1 if it is held here; null if all are. It is small, to stay in the cache.
    routes: Ptr[I16]
    entries: Entry
    kinds: int
    sorts: int
    handled: int
    # How far into a row to prefetch.
    row_reach: int
    calendar: Annotated[Calendar, INLINE]
    links: Annotated[Links, INLINE]
    outboxes: Outbox
    # The sends to self that are still to run; null until the first cancel, so others pay nothing.
    recent: Recent
    older: Annotated[Pairs, INLINE]
    cancelled: int
    review_at: int
    reviewed: int
    reviewed_time: float
    stop: float
    warmup: float
    cells: Annotated[Buffer, INLINE]
    # Cells' numbers, by a hash of their LP and name, and right unless two have collided.
    hints: Annotated[Buffer, INLINE]
    sampling: int
    sums: Annotated[Buffer, INLINE]
    tables: Annotated[Buffer, INLINE]
    record_bytes: int
    # For each shared array, its address and then its shape.
    shared: Ptr[int]
    traced: int
    visited: int
    # What a broken rule's message needs.
    culprit: int
    given: float
    wanted: float
    # Where a compiled handler failed, and Numba's record of what it raised.
    site: int
    raised: int
    # For plain classes: Python objects, then working space.
    known: int
    statistics: int
    learn: int
    complain: int
    loads: int
    cast: int
    roles: int
    bound: Ptr[int]
    mistyped: int
    arguments: Ptr[int]
    place: Ptr[int]
    words: Ptr[int]
    word_count: int
    signature: int
    step: Ptr[int]
    word: int
    # For plugins: the windows run, the events that they counted, and the own events sent.
    windows: int
    counted: int
    own_events: int
    window: Annotated[Window, INLINE]
    packed: Annotated[Buffer, INLINE]
    log: Annotated[Log, INLINE]


class Signature(Struct):
    """How to bind the arguments of one builtin. All but the count are Python objects."""

    count: int
    names: Ptr[int]
    defaults: Ptr[int]
    misuse: int


class Raised(Struct):
    """A Python exception."""

    cls: int
    value: int
    traceback: int


class Python(Struct):
    """The objects and offsets of this interpreter that the core needs."""

    type_offset: int
    kernel_offset: int
    none: int
    bool_type: int
    int_type: int
    int64_type: int
    int32_type: int
    float_type: int
    float64_type: int
    tuple_type: int
    bytes_type: int
    text_type: int
    dict_type: int
    message_type: int
    tuple_new: int
    object_new: int
    value_name: int
    outside: int
    signatures: Signature
    polled_at: int
    interruption: Annotated[Raised, INLINE]


BUFFER_SIZE = size_of(Buffer)
CELL_SIZE = size_of(Cell)
DEED_SIZE = size_of(Deed)
PAGE_SIZE = size_of(Page)
EVENT_SIZE = size_of(Event)
HEADER_SIZE = size_of(Header)
RECENT_SIZE = size_of(Recent)
RING_SIZE = size_of(Ring)
# Aligned as malloc would.
STATE_OFFSET = (HEADER_SIZE + size_of(Agenda) + 15) & -16

# The builtins of plain LPs, their generators and plugins' clients, by number.
METHODS = ("send", "send_at", "cancel", "record", "tally", "level", "stop")
DRAWS = (
    *("random", "integers", "uniform", "exponential", "normal", "lognormal"),
    *("triangular", "gamma", "poisson", "binomial"),
)
CALLS = (
    *("can_run", "end_run", "get_next_message_timestamp", "get_next_message"),
    *("set_sim_time", "set_next_event_time", "inc_event_counter", "send_message"),
)
BUILTINS = METHODS + DRAWS + CALLS
