"""The FIFOs of compiled LPs: rings of fixed-size items that double when full."""

from aurora.kernel.core.language import export, native, pointer_to
from aurora.kernel.core.machine import as_words, extend, free, memcpy, resize
from aurora.kernel.layout import Buffer, Ring

as_ring = pointer_to(Ring)


@native
def copy_out(ring: Ring, target: int, item_size: int) -> None:
    first = min(ring.length, ring.capacity - ring.head) * item_size
    memcpy(target, ring.data + ring.head * item_size, first)
    memcpy(target + first, ring.data, ring.length * item_size - first)


@export
def ring_push(ring: Ring, item_size: int) -> int:
    """Add an item at the back, and return where to write it."""
    if ring.length == ring.capacity:
        capacity = max(2 * ring.capacity, 4)
        data = resize(0, capacity * item_size)
        copy_out(ring, data, item_size)
        free(ring.data)
        ring.data, ring.head, ring.capacity = data, 0, capacity
    ring.length += 1
    return ring.data + ((ring.head + ring.length - 1) & (ring.capacity - 1)) * item_size


@export
def pack_rings(first: int, stride: int, count: int, item_size: int, packed: Buffer) -> None:
    """Append the length and then the items of the same ring in each of `count` rows."""
    for row in range(count):
        ring = as_ring(first + row * stride)
        at = extend(packed, 8 + ring.length * item_size)
        as_words(at)[0] = ring.length
        copy_out(ring, at + 8, item_size)


@export
def unpack_rings(first: int, stride: int, count: int, item_size: int, packed: int) -> None:
    for row in range(count):
        length = as_words(packed)[0]
        for i in range(length):
            memcpy(ring_push(as_ring(first + row * stride), item_size), packed + 8 + i * item_size, item_size)
        packed += 8 + length * item_size


@export
def free_rings(first: int, stride: int, count: int) -> None:
    for row in range(count):
        free(as_ring(first + row * stride).data)
