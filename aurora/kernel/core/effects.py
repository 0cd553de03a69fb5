"""What a speculative handler does beyond its own state, as entries in the log.

An entry is a word that gives its type and its size, and then that many bytes.
"""

from aurora.kernel.core.language import apart, native
from aurora.kernel.core.machine import as_event, as_words, bits_of, extend
from aurora.kernel.core.pending import gist
from aurora.kernel.layout import EVENT_SIZE, REPLAYING, SPILLED, Event, Kernel

SENT, CANCELLED, TALLIED, LEVELLED, RECORDED = range(5)


@native
def note(kernel: Kernel, what: int, size: int) -> int:
    """Where to write the rest of a new entry."""
    at = extend(kernel.log.notes, 8 + size)
    as_words(at)[0] = size << 8 | what
    return at + 8


@apart
def note_send(kernel: Kernel, event: Event) -> bool:
    """Keep a stub by which to retract it. False in a replay, as it has been sent already."""
    stub = as_event(note(kernel, SENT, EVENT_SIZE))
    stub[0] = event
    stub.first = gist(kernel, event)
    if event.serial & SPILLED:
        kernel.log.outside += event.second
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


@apart
def note_value(kernel: Kernel, what: int, name: int, value: float) -> int:
    entry = as_words(note(kernel, what, 16))
    entry[0], entry[1] = name, bits_of(value)
    return 0
