"""The order of events: comparing, sorting and a heap."""

from aurora.kernel.core.language import address, apart, inline, native
from aurora.kernel.core.machine import (
    as_event,
    as_ints,
    as_words,
    bit_length,
    bits_of,
    extend,
    memcpy,
    memset,
    minus,
    reserve,
    shift_down,
)
from aurora.kernel.layout import EVENT_SIZE, Buffer, Calendar, Event
from aurora.kernel.structs import I32, Ptr

# A bin with this many events is distributed again, so the insertion pass stays linear. A power of two.
CROWD = 16


@native
def before(a: Event, b: Event) -> bool:
    if a.time != b.time:
        return a.time < b.time
    if a.rank != b.rank:
        return a.rank < b.rank
    if a.sender != b.sender:
        return a.sender < b.sender
    return a.serial < b.serial


@native
def key_word(event: Event, word: int) -> int:
    """One of the four parts of the key, as an integer that sorts as the part does."""
    if word == 0:
        bits = bits_of(event.time)
        return bits ^ shift_down(bits >> 63, 1)
    if word == 1:
        return event.rank
    return event.sender if word == 2 else event.serial


@inline
def bins_for(count: int) -> int:
    """A power of two. More leave less to insert, but many thousands would scatter over too much memory."""
    return 1 << min(bit_length(count) + 1, 12)


@inline
def empty_bins(calendar: Calendar, size: int) -> Ptr[I32]:
    return as_ints(memset(reserve(calendar.bins, 4 * size), 0, 4 * size))


@inline
def lay_out_bins(calendar: Calendar, start: int, count: int, size: int) -> None:
    """Turn each bin's count into its first place, and note the crowded ones."""
    bins, total, crowded = as_ints(calendar.bins.data), 0, 0
    for i in range(size):
        crowd = bins[i]
        bins[i] = total
        total, crowded = total + crowd, crowded | crowd
    for i in range(size if crowded >= CROWD and size > 1 else 0):
        crowd = (bins[i + 1] if i + 1 < size else count) - bins[i]
        if crowd >= CROWD:
            pending = as_words(extend(calendar.crowds, 16))
            pending[0], pending[1] = start + bins[i], crowd


@inline
def next_place(bins: Ptr[I32], index: int) -> int:
    place = bins[index]
    bins[index] = place + 1
    return place


@apart
def distribute(calendar: Calendar, start: int, count: int) -> None:
    """Copy events from the scratch to the run, binned by the first part of the key that differs."""
    source, target = as_event(calendar.scratch.data), as_event(calendar.run.data)[start]
    word = low = high = -1
    while low == high and word < 3:
        word += 1
        low = high = key_word(source, word)
        for i in range(1, count):
            low = min(low, key_word(source[i], word))
            high = max(high, key_word(source[i], word))
    shift = max(bit_length(minus(high, low)) - bit_length(bins_for(count) - 1), 0)
    size = shift_down(minus(high, low), shift) + 1
    bins = empty_bins(calendar, size)
    for i in range(count):
        bins[shift_down(minus(key_word(source[i], word), low), shift)] += 1
    lay_out_bins(calendar, start, count, size)
    for i in range(count):
        target[next_place(bins, shift_down(minus(key_word(source[i], word), low), shift))] = source[i]


@apart
def sort_scratch(calendar: Calendar) -> None:
    """Make the scratch's events the run, in order."""
    count = calendar.scratch.size // EVENT_SIZE
    reserve(calendar.run, calendar.scratch.size)
    distribute(calendar, 0, count)
    finish_run(calendar, count)


@apart
def finish_run(calendar: Calendar, count: int) -> None:
    """Put a run that has been binned in order.

    Each distribution settles at least five bits of the key, so the cost is linear whatever the times.
    """
    run = as_event(calendar.run.data)
    while calendar.crowds.size:
        calendar.crowds.size -= 16
        pending = as_words(calendar.crowds.data + calendar.crowds.size)
        start, crowd = pending[0], pending[1]
        memcpy(reserve(calendar.scratch, crowd * EVENT_SIZE), address(run[start]), crowd * EVENT_SIZE)
        distribute(calendar, start, crowd)
    scratch = as_event(reserve(calendar.scratch, EVENT_SIZE))
    for i in range(1, count):
        if before(run[i], run[i - 1]):
            scratch[0] = run[i]
            run[i] = run[i - 1]
            j = i - 1
            while j > 0 and before(scratch, run[j - 1]):
                run[j] = run[j - 1]
                j -= 1
            run[j] = scratch
    calendar.scratch.size = 0
    calendar.cursor, calendar.end = run, run[count]


@apart
def heap_push(heap: Buffer, event: Event) -> None:
    i = heap.size // EVENT_SIZE
    extend(heap, EVENT_SIZE)
    events = as_event(heap.data)
    while i > 0 and before(event, events[(i - 1) >> 1]):
        events[i] = events[(i - 1) >> 1]
        i = (i - 1) >> 1
    events[i] = event


@apart
def heap_pop(heap: Buffer) -> None:
    heap.size -= EVENT_SIZE
    count = heap.size // EVENT_SIZE
    events = as_event(heap.data)
    i, child = 0, 1
    while child < count:
        if child + 1 < count and before(events[child + 1], events[child]):
            child += 1
        if not before(events[child], events[count]):
            break
        events[i] = events[child]
        i, child = child, 2 * child + 1
    events[i] = events[count]
