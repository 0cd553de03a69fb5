"""A bag of pairs of words, in open addressing. The first of a pair is never 0, which means empty."""

from aurora.kernel.core.language import apart, native
from aurora.kernel.core.machine import as_words, free, memset, mix, resize
from aurora.kernel.layout import Pairs
from aurora.kernel.structs import Ptr

PAIR = 16
# While it fits in the cache it is kept sparse, since each further probe is a mispredicted branch.
CACHED_PAIRS = 1 << 14


@native
def home(pairs: Pairs, first: int, second: int) -> int:
    return mix(mix(0, first), second) & (pairs.room - 1)


@native
def pair_at(pairs: Pairs, index: int) -> Ptr[int]:
    return as_words(pairs.data + index * PAIR)


@native
def find(pairs: Pairs, first: int, second: int) -> int:
    """The index of the pair, or of an empty place."""
    index = home(pairs, first, second)
    while True:
        pair = pair_at(pairs, index)
        if pair[0] == 0 or (pair[0] == first and pair[1] == second):
            return index
        index = (index + 1) & (pairs.room - 1)


@apart
def has_pair(pairs: Pairs, first: int, second: int) -> bool:
    return pair_at(pairs, find(pairs, first, second))[0] != 0


@native
def place(pairs: Pairs, first: int, second: int) -> None:
    index = home(pairs, first, second)
    while pair_at(pairs, index)[0]:
        index = (index + 1) & (pairs.room - 1)
    pair_at(pairs, index)[0], pair_at(pairs, index)[1] = first, second


@native
def grow_pairs(pairs: Pairs) -> None:
    old, old_room = pairs.data, pairs.room
    pairs.room = max(2 * old_room, 64)
    pairs.data = memset(resize(0, pairs.room * PAIR), 0, pairs.room * PAIR)
    for at in range(old, old + old_room * PAIR, PAIR):
        if as_words(at)[0]:
            place(pairs, as_words(at)[0], as_words(at)[1])
    free(old)


@apart
def add_pair(pairs: Pairs, first: int, second: int) -> None:
    pairs.count += 1
    if (8 if pairs.room < CACHED_PAIRS else 2) * pairs.count > pairs.room:
        grow_pairs(pairs)
    place(pairs, first, second)


@apart
def remove_pair(pairs: Pairs, first: int, second: int) -> bool:
    """Remove a pair if it is there, and close the gap in its run of probes."""
    gap = index = find(pairs, first, second)
    if pair_at(pairs, gap)[0] == 0:
        return False
    mask = pairs.room - 1
    while True:
        index = (index + 1) & mask
        pair = pair_at(pairs, index)
        if pair[0] == 0:
            break
        if (index - home(pairs, pair[0], pair[1])) & mask >= (index - gap) & mask:
            pair_at(pairs, gap)[0], pair_at(pairs, gap)[1] = pair[0], pair[1]
            gap = index
    pair_at(pairs, gap)[0] = 0
    pairs.count -= 1
    return True
