"""What a speculative handler does beyond its own state, as entries in the log.

An entry is a word that gives its type and its size, and then that many bytes.
"""

from aurora.kernel.core.language import native
from aurora.kernel.core.machine import apart, as_event, as_words, bits_of, extend
from aurora.kernel.core.pending import gist
from aurora.kernel.layout import EVENT_SIZE, REPLAYING, SPILLED, Kernel

SENT, CANCELLED, TALLIED, LEVELLED, RECORDED = range(5)


@native
def note(kernel: Kernel, what: int, size: int) -> int:
    """Where to write the rest of a new entry."""
    at = extend(kernel.log.notes, 8 + size)
    as_words(at)[0] = size << 8 | what
    return at + 8


@native
def note_send(kernel: Kernel, time: float, rank: int, to: int, serial: int, first: int, second: int) -> bool:
    """Keep a stub by which to retract it. False in a replay, as it has been sent already."""
    apart()
    stub = as_event(note(kernel, SENT, EVENT_SIZE))
    stub.time, stub.rank, stub.sender, stub.target = time, rank, kernel.event.target, to
    stub.serial, stub.first, stub.second = serial, first, second
    stub.first = gist(kernel, stub)
    if serial & SPILLED:
        kernel.log.outside += second
    return kernel.mode != REPLAYING


@native
def note_cancel(kernel: Kernel, count: int, outcome: int) -> int:
    entry = as_words(note(kernel, CANCELLED, 16))
    entry[0], entry[1] = count, outcome
    return outcome


@native
def earlier_outcome(kernel: Kernel) -> int:
    """In a replay: what the cancel that comes next returned the first time."""
    log = kernel.log
    at = log.notes.size - log.replay_distance
    return as_words(log.notes.data + at)[2] & 1 if at + 24 <= log.replay_end else 0


@native
def note_value(kernel: Kernel, what: int, name: int, value: float) -> int:
    apart()
    entry = as_words(note(kernel, what, 16))
    entry[0], entry[1] = name, bits_of(value)
    return 0
