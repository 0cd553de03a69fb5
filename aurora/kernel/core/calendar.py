"""The pending events of a lease.

Time is divided into ticks, each a bucket of unsorted events that is sorted when its turn comes.
The ticks that share their high bits with `base` lie in a ring. A later tick waits in the far
bucket for the highest bit in which it differs from `base`, as in a radix heap. An event whose
tick is already open goes into a small heap, `late`.

Sends collect in a tray, and are filed together. The processor then overlaps their cache misses.
"""

import math

from aurora.kernel.core.language import address, apart, export, inline, native, pointer_to, seldom
from aurora.kernel.core.machine import (
    INFINITY,
    as_event,
    as_words,
    bit_length,
    extend,
    free,
    memcpy,
    memset,
    prefer_huge_pages,
    prefetch,
    release,
    reserve,
    resize,
    trailing_zeros,
)
from aurora.kernel.core.order import (
    before,
    bins_for,
    empty_bins,
    finish_run,
    heap_pop,
    heap_push,
    lay_out_bins,
    next_place,
    sort_scratch,
)
from aurora.kernel.layout import CACHE_LINE, EVENT_SIZE, Bucket, Calendar, Chunk, Event
from aurora.kernel.structs import size_of

RING = 1 << 14
BUCKETS = RING + 64
# Every time too far off to number shares this tick. Reaching it starts a new numbering.
LAST_TICK = 1 << 61
CHUNK_EVENTS, TRAY_EVENTS = 32, 64
CHUNK_HEADER, BUCKET_SIZE = size_of(Chunk), size_of(Bucket)
CHUNK_SIZE = CHUNK_HEADER + CHUNK_EVENTS * EVENT_SIZE

LARGEST_SLAB = 8 << 20

as_chunk = pointer_to(Chunk)
as_bucket = pointer_to(Bucket)


@inline
def open_up_to(calendar: Calendar, tick: int) -> None:
    calendar.opened, calendar.soon = tick, tick + 1


@export
def open_calendar(calendar: Calendar) -> None:
    """Until there are events to judge a width by, they all go to the last tick."""
    calendar.buckets = as_bucket(resize(0, BUCKETS * BUCKET_SIZE))
    for i in range(BUCKETS):
        bucket = calendar.buckets[i]
        bucket.chunk, bucket.count, bucket.earliest = as_chunk(0), 0, INFINITY
    calendar.occupied = as_words(memset(resize(0, BUCKETS // 8), 0, BUCKETS // 8))
    calendar.origin, calendar.ticks_per_time = -INFINITY, 1.0
    open_up_to(calendar, -1)
    calendar.tray = calendar.vacancy = as_event(resize(0, TRAY_EVENTS * EVENT_SIZE))


@native
def events_of(chunk: Chunk) -> Event:
    return as_event(address(chunk) + CHUNK_HEADER)


@seldom
def add_slab(calendar: Calendar) -> None:
    size = calendar.slab_size = min(max(2 * calendar.slab_size, 32 * CHUNK_SIZE), LARGEST_SLAB)
    slab = resize(0, size)
    if size > LARGEST_SLAB // 4:
        prefer_huge_pages(slab, size)
    as_words(slab)[0], calendar.slab = calendar.slab, slab
    for at in range(slab + size - CHUNK_SIZE, slab + 8, -CHUNK_SIZE):
        as_chunk(at).next, calendar.spare = calendar.spare, as_chunk(at)


@native
def new_chunk(calendar: Calendar, following: Chunk) -> Chunk:
    if address(calendar.spare) == 0:
        add_slab(calendar)
    chunk = calendar.spare
    calendar.spare = chunk.next
    chunk.next, chunk.count = following, CHUNK_EVENTS
    return chunk


@native
def recycle(calendar: Calendar, chunk: Chunk) -> Chunk:
    """Keep a chunk for reuse, and return the one that followed it."""
    following = chunk.next
    chunk.next, calendar.spare = calendar.spare, chunk
    return following


@inline
def tick_of(calendar: Calendar, time: float) -> int:
    ticks = (time - calendar.origin) * calendar.ticks_per_time
    return int(ticks) if 0.0 <= ticks < LAST_TICK else -1 if ticks < 0.0 else LAST_TICK


@apart
def add_chunk(calendar: Calendar, index: int) -> None:
    bucket = calendar.buckets[index]
    bucket.chunk = new_chunk(calendar, bucket.chunk)
    calendar.occupied[index >> 6] |= 1 << (index & 63)


@inline
def append(calendar: Calendar, index: int, time: float) -> Event:
    """Room for one more event in a bucket."""
    bucket = calendar.buckets[index]
    used = bucket.count & (CHUNK_EVENTS - 1)
    if used == 0:
        add_chunk(calendar, index)
    bucket.count += 1
    bucket.earliest = time if time < bucket.earliest else bucket.earliest
    # A write that misses the cache holds up all later ones.
    prefetch(address(events_of(bucket.chunk)[used + 2]) - 1)
    return events_of(bucket.chunk)[used]


@inline
def insert(calendar: Calendar, event: Event) -> None:
    tick = tick_of(calendar, event.time)
    distance = tick ^ calendar.base
    calendar.count += 1
    if tick <= calendar.opened:
        heap_push(calendar.late, event)
    else:
        index = tick & (RING - 1) if distance < RING else RING + bit_length(distance)
        append(calendar, index, event.time)[0] = event


@apart
def empty_tray(calendar: Calendar) -> None:
    for at in range(address(calendar.tray), address(calendar.vacancy), EVENT_SIZE):
        insert(calendar, as_event(at))
    calendar.vacancy = calendar.tray


@inline
def accept(calendar: Calendar, time: float) -> None:
    """Take the event that has been written at `vacancy`."""
    calendar.vacancy = calendar.vacancy[1]
    is_full = address(calendar.vacancy) == address(calendar.tray[TRAY_EVENTS])
    if is_full or not (time - calendar.origin) * calendar.ticks_per_time > calendar.soon:
        empty_tray(calendar)


@native
def next_bucket(calendar: Calendar, start: int) -> int:
    """The index of the earliest bucket with events, or -1. All before `start` are empty."""
    for word in range(start >> 6, BUCKETS >> 6):
        if calendar.occupied[word]:
            return word * 64 + trailing_zeros(calendar.occupied[word])
    return -1


@native
def first_bucket(calendar: Calendar) -> int:
    return next_bucket(calendar, max(calendar.opened, calendar.base) & (RING - 1))


@native
def detach(calendar: Calendar, index: int) -> Chunk:
    """Empty a bucket, and return its chunks."""
    bucket = calendar.buckets[index]
    chunk = bucket.chunk
    chunk.count = ((bucket.count - 1) & (CHUNK_EVENTS - 1)) + 1
    calendar.count -= bucket.count
    bucket.chunk, bucket.count, bucket.earliest = as_chunk(0), 0, INFINITY
    calendar.occupied[index >> 6] &= ~(1 << (index & 63))
    return chunk


@native
def insert_all(calendar: Calendar, chunk: Chunk) -> None:
    while address(chunk):
        for i in range(chunk.count):
            insert(calendar, events_of(chunk)[i])
        chunk = recycle(calendar, chunk)


@apart
def gather_open(calendar: Calendar) -> None:
    """Move the events of the run and of the late heap to the scratch."""
    size = address(calendar.end) - address(calendar.cursor)
    memcpy(extend(calendar.scratch, size), address(calendar.cursor), size)
    memcpy(extend(calendar.scratch, calendar.late.size), calendar.late.data, calendar.late.size)
    calendar.cursor, calendar.late.size = calendar.end, 0


@native
def drain(calendar: Calendar) -> Chunk:
    """Empty the calendar, and return all its events, in no order."""
    empty_tray(calendar)
    everything = as_chunk(0)
    index = first_bucket(calendar)
    while index >= 0:
        first = last = detach(calendar, index)
        while address(last.next):
            last = last.next
        last.next, everything = everything, first
        index = next_bucket(calendar, index)
    gather_open(calendar)
    for start in range(0, calendar.scratch.size, CHUNK_EVENTS * EVENT_SIZE):
        size = min(calendar.scratch.size - start, CHUNK_EVENTS * EVENT_SIZE)
        everything = new_chunk(calendar, everything)
        everything.count = size // EVENT_SIZE
        memcpy(address(events_of(everything)), calendar.scratch.data + start, size)
    # One crowded instant may have left these very large.
    release(calendar.scratch)
    release(calendar.run)
    release(calendar.late)
    calendar.count = 0
    return everything


@native
def occupancy(calendar: Calendar) -> float:
    """The best number of events to a bucket. Fuller ones open less often, but more events come late."""
    return max(2.0 * math.sqrt(calendar.count), 4.0)


@apart
def renumber(calendar: Calendar, origin: float, ticks_per_time: float) -> None:
    everything = drain(calendar)
    calendar.origin, calendar.ticks_per_time = origin, min(max(ticks_per_time, 1e-300), 1e300)
    calendar.base = 0
    open_up_to(calendar, -1)
    insert_all(calendar, everything)


@native
def guess_ticks_per_time(calendar: Calendar, bucket: Bucket) -> float:
    """A first width, from a sample of the bucket's times. A geometric mean resists far-off events."""
    logs, count = 0.0, 0
    chunk = bucket.chunk
    while address(chunk):
        gap = events_of(chunk).time - bucket.earliest
        if 0.0 < gap < INFINITY:
            logs, count = logs + math.log(gap), count + 1
        chunk = chunk.next
    return 0.5 * bucket.count / occupancy(calendar) / math.exp(logs / count) if count else 1.0


@native
def sort_bucket(calendar: Calendar, index: int) -> None:
    """Make it the run. Its events are first binned by how far into their tick they lie."""
    count, origin = calendar.buckets[index].count, calendar.origin
    size = bins_for(count)
    # This is `tick_of`'s arithmetic, and the rest is exact, so no event can fall outside the bins.
    scale, first = calendar.ticks_per_time, calendar.opened
    bins, run = empty_bins(calendar, size), as_event(reserve(calendar.run, count * EVENT_SIZE))
    chunk = chunks = detach(calendar, index)
    while address(chunk):
        if address(chunk.next):
            for line in range(0, CHUNK_SIZE, CACHE_LINE):
                prefetch(address(chunk.next) + line)
        for i in range(chunk.count):
            bins[int(((events_of(chunk)[i].time - origin) * scale - first) * size)] += 1
        chunk = chunk.next
    lay_out_bins(calendar, 0, count, size)
    while address(chunks):
        for i in range(chunks.count):
            event = events_of(chunks)[i]
            run[next_place(bins, int(((event.time - origin) * scale - first) * size))] = event
        chunks = recycle(calendar, chunks)
    calendar.count += count
    finish_run(calendar, count)


@apart
def open_next(calendar: Calendar, limit: float) -> None:
    """Make the earliest bucket the run, unless all of it is later than `limit`.

    Opening buckets ahead of need would send every input from other leases to the late heap.
    """
    empty_tray(calendar)
    while True:
        index = first_bucket(calendar)
        if index < 0:
            return
        bucket = calendar.buckets[index]
        if bucket.earliest > limit or bucket.earliest == INFINITY:
            return
        tick = tick_of(calendar, bucket.earliest)
        if tick == LAST_TICK:
            renumber(calendar, bucket.earliest, guess_ticks_per_time(calendar, bucket))
        elif index >= RING:
            calendar.base = tick
            open_up_to(calendar, tick - 1)
            insert_all(calendar, detach(calendar, index))
        else:
            open_up_to(calendar, tick)
            sort_bucket(calendar, index)
            return


@inline
def front(calendar: Calendar, limit: float) -> Event:
    """The earliest event, or null if it is in a bucket that starts after `limit`."""
    left = address(calendar.end) - address(calendar.cursor)
    if calendar.late.size > left + 64 * EVENT_SIZE:
        # A burst: sorting it once is cheaper than taking it from the heap.
        gather_open(calendar)
        sort_scratch(calendar)
    elif calendar.late.size:
        late = as_event(calendar.late.data)
        if left == 0 or before(late, calendar.cursor):
            return late
    elif left == 0:
        open_next(calendar, limit)
        if address(calendar.cursor) == address(calendar.end):
            return as_event(0)
    return calendar.cursor


@inline
def pop(calendar: Calendar, event: Event) -> None:
    """Remove the event that `front` returned."""
    calendar.count -= 1
    if address(event) == calendar.late.data:
        heap_pop(calendar.late)
    else:
        calendar.cursor = event[1]


@export
def earliest_time(calendar: Calendar) -> float:
    event = front(calendar, -INFINITY)
    if address(event):
        return event.time
    index = first_bucket(calendar)
    return INFINITY if index < 0 else calendar.buckets[index].earliest


@export
def earliest_rank(calendar: Calendar) -> int:
    """The rank of the earliest event, or 0 while its bucket is unsorted."""
    event = front(calendar, -INFINITY)
    return event.rank if address(event) else 0


@native
def close_calendar(calendar: Calendar) -> None:
    """Free an empty calendar."""
    while calendar.slab:
        slab = calendar.slab
        calendar.slab = as_words(slab)[0]
        free(slab)
    free(address(calendar.tray))
    free(address(calendar.buckets))
    free(address(calendar.occupied))
    release(calendar.bins)
    release(calendar.crowds)
