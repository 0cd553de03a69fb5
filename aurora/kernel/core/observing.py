"""Records, tallies and levels."""

import math

from aurora.kernel.core.effects import LEVELLED, RECORDED, TALLIED, note, note_value
from aurora.kernel.core.language import apart, export, inline, native, pointer_to
from aurora.kernel.core.machine import (
    INFINITY,
    as_floats,
    as_header,
    as_ints,
    as_words,
    bit_length,
    bits_of,
    extend,
    from_bits,
    mix,
    shift_down,
    slot,
)
from aurora.kernel.core.rules import broken
from aurora.kernel.layout import BUFFER_SIZE, CELL_SIZE, LIMBS, MUTED, Buffer, Cell, Kernel, Rule
from aurora.kernel.structs import I32, Ptr

as_buffer = pointer_to(Buffer)
as_cell = pointer_to(Cell)


@inline
def fold(kernel: Kernel, value: int) -> None:
    """Add a word to the running LP's digest."""
    kernel.lp.digest = mix(kernel.lp.digest, value)


@native
def room_for_row(kernel: Kernel, table: int, size: int) -> int:
    if kernel.mode:
        at = note(kernel, RECORDED, 8 + size)
        as_words(at)[0] = table
        return at + 8
    kernel.record_bytes += size
    return extend(as_buffer(slot(kernel.tables, table, BUFFER_SIZE)), size)


@export
def record(kernel: Kernel, table: int, words: Ptr[int], is_float: Ptr[int], count: int) -> int:
    """Append a row of numbers, after its time and its LP."""
    if kernel.phase == MUTED:
        return 0
    at = room_for_row(kernel, table, 8 * (count + 2))
    as_floats(at)[0], as_words(at)[1] = kernel.event.time, kernel.event.target
    for i in range(count):
        word = words[i]
        # The sign of a NaN depends on the processor that made it.
        if is_float[i] and math.isnan(from_bits(word)):
            word = 0x7FF8 << 48
        as_words(at)[i + 2] = word
        fold(kernel, word)
    return 0


@apart
def find_cell(kernel: Kernel, lp: int, name: int) -> int:
    """The number of an LP's statistic of that name, made if it is new."""
    header = as_header(kernel.where[lp])
    cell, number, path = as_cell(0), header.cells, 2 * name
    while number:
        cell, path = as_cell(kernel.cells.data)[number - 1], path >> 1
        if cell.name == name:
            return number
        number = cell.right if path & 1 else cell.left
    number = kernel.cells.size // CELL_SIZE + 1
    if header.cells == 0:
        header.cells = number
    elif path & 1:
        cell.right = number
    else:
        cell.left = number
    cell = as_cell(slot(kernel.cells, number - 1, CELL_SIZE))
    cell.name, cell.lp, cell.low, cell.high = name, lp, INFINITY, -INFINITY
    # A power of two of them, and at least twice as many as there are cells.
    slot(kernel.hints, (2 << bit_length(number)) - 1, 4)
    return number


@inline
def hint_of(kernel: Kernel, lp: int, name: int) -> Ptr[I32]:
    return as_ints(kernel.hints.data + (4 * (name * kernel.size + lp) & kernel.hints.size - 1))


@inline
def cell_of(kernel: Kernel, lp: int, name: int) -> Cell:
    number = hint_of(kernel, lp, name)[0] if kernel.hints.size else 0
    if number:
        cell = as_cell(kernel.cells.data)[number - 1]
        if cell.name == name and cell.lp == lp:
            return cell
    number = find_cell(kernel, lp, name)
    hint_of(kernel, lp, name)[0] = number
    return as_cell(kernel.cells.data)[number - 1]


@export
def take_cells(kernel: Kernel, saved: Cell, count: int) -> None:
    for i in range(count):
        old = saved[i]
        cell = cell_of(kernel, old.lp, old.name)
        cell.a, cell.b, cell.c, cell.low, cell.high = old.a, old.b, old.c, old.low, old.high


@export
def tally(kernel: Kernel, name: int, x: float) -> int:
    if not math.isfinite(x):
        return broken(kernel, Rule.NOT_FINITE, 0, x, 0.0)
    if kernel.mode:
        return note_value(kernel, TALLIED, name, x)
    if kernel.phase == MUTED:
        return 0
    cell = cell_of(kernel, kernel.event.target, name)
    if kernel.event.time >= kernel.warmup:
        deviation = x - cell.b
        cell.a += 1.0
        cell.b += deviation / cell.a
        cell.c += deviation * (x - cell.b)
        cell.low, cell.high = min(cell.low, x), max(cell.high, x)
    return 0


@native
def add_exactly(limbs: Ptr[int], x: float) -> None:
    """Add without rounding, so that a total does not depend on how its terms were grouped."""
    bits = bits_of(x)
    exponent, mantissa = bits >> 52 & 0x7FF, bits & (1 << 52) - 1
    if exponent:
        exponent, mantissa = exponent - 1, mantissa | 1 << 52
    limb, shift, sign = exponent >> 5, exponent & 31, 1 | bits >> 63
    limbs[limb] += sign * (mantissa << shift & 0xFFFFFFFF)
    limbs[limb + 1] += sign * (shift_down(mantissa, 32 - shift) & 0xFFFFFFFF)
    limbs[limb + 2] += sign * shift_down(shift_down(mantissa, 32), 32 - shift)


@export
def level(kernel: Kernel, name: int, value: float) -> int:
    if not math.isfinite(value):
        return broken(kernel, Rule.NOT_FINITE, 0, value, 0.0)
    if kernel.mode:
        return note_value(kernel, LEVELLED, name, value)
    if kernel.phase == MUTED:
        return 0
    size = kernel.cells.size
    cell = cell_of(kernel, kernel.event.target, name)
    now = max(kernel.event.time, kernel.warmup)
    since = cell.a if kernel.cells.size == size else kernel.warmup
    if now > since:
        cell.c += cell.b * (now - since)
        cell.low, cell.high = min(cell.low, cell.b), max(cell.high, cell.b)
    if kernel.sampling:
        limbs = as_words(slot(kernel.sums, name, 8 * LIMBS))
        limbs[LIMBS - 1] = 1
        add_exactly(limbs, value)
        add_exactly(limbs, -cell.b)
    cell.a, cell.b = now, value
    return 0
