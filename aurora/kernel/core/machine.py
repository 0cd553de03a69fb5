"""Machine instructions, the C allocator and growing buffers."""
# mypy: disable-error-code="empty-body"

import mmap
from typing import Any

from llvmlite import ir

from aurora.kernel.core.language import (
    ADDRESS,
    I64,
    call,
    export,
    extern,
    instruction,
    native,
    pointer_to,
    seldom,
)
from aurora.kernel.layout import Buffer, Event, Header
from aurora.kernel.structs import I32, Ptr

INFINITY = float("inf")
# Zero where the system has no such advice, and then the call is not compiled.
HUGE_PAGE_ADVICE: int = getattr(mmap, "MADV_HUGEPAGE", 0)

as_event = pointer_to(Event)
as_header = pointer_to(Header)
as_words = pointer_to(Ptr[int])
as_floats = pointer_to(Ptr[float])
as_ints = pointer_to(Ptr[I32])


# Numba tells LLVM that signed arithmetic never overflows, so hashing needs these.
@instruction(lambda builder, a, b: builder.add(a, b))
def plus(a: int, b: int) -> int: ...
@instruction(lambda builder, a, b: builder.sub(a, b))
def minus(a: int, b: int) -> int: ...
@instruction(lambda builder, a, b: builder.mul(a, b))
def times(a: int, b: int) -> int: ...
@instruction(lambda builder, a, n: builder.lshr(a, n))
def shift_down(a: int, n: int) -> int: ...
@instruction(lambda builder, a, n: call(builder, "llvm.fshl.i64", I64, a, a, n))
def rotate(a: int, n: int) -> int: ...
@instruction(lambda builder, a, b: builder.icmp_unsigned("<", a, b))
def below(a: int, b: int) -> bool: ...
@instruction(lambda builder, a, b: builder.urem(a, b))
def remainder(a: int, b: int) -> int: ...
@instruction(lambda builder, a: builder.sub(I64(64), builder.ctlz(a, ir.IntType(1)(0))))
def bit_length(a: int) -> int: ...
@instruction(lambda builder, a: builder.cttz(a, ir.IntType(1)(0)))
def trailing_zeros(a: int) -> int: ...
@instruction(lambda builder, x: builder.bitcast(x, I64))
def bits_of(x: float) -> int: ...
@instruction(lambda builder, a: builder.bitcast(a, ir.DoubleType()))
def from_bits(a: int) -> float: ...


def _times_high(builder: Any, a: Any, b: Any) -> Any:
    wide = ir.IntType(128)
    product = builder.mul(builder.zext(a, wide), builder.zext(b, wide))
    return builder.trunc(builder.lshr(product, wide(64)), I64)


def _prefetch(builder: Any, at: Any) -> None:
    write, keep, data = (ir.IntType(32)(flag) for flag in (1, 3, 1))
    call(builder, "llvm.prefetch.p0", ir.VoidType(), builder.inttoptr(at, ADDRESS), write, keep, data)


def _call_pointer(builder: Any, function: Any, *arguments: Any) -> Any:
    prototype = ir.FunctionType(I64, [I64] * len(arguments))
    return builder.call(builder.inttoptr(function, prototype.as_pointer()), arguments)


@instruction(_times_high)
def times_high(a: int, b: int) -> int: ...
@instruction(_prefetch)
def prefetch(at: int) -> None: ...
@instruction(_call_pointer)
def call_pointer(function: int, a: int, b: int) -> int: ...


@extern
def realloc(old: int, size: int) -> int: ...
@extern
def free(data: int) -> None: ...
@extern
def memcpy(target: int, source: int, size: int) -> int: ...
@extern
def memmove(target: int, source: int, size: int) -> int: ...
@extern
def memcmp(a: int, b: int, size: int) -> I32: ...
@extern
def memset(target: int, byte: I32, size: int) -> int: ...
@extern
def abort() -> None: ...
@extern
def time(also_at: int) -> int: ...


@extern
def madvise(start: int, size: int, advice: I32) -> I32: ...


@native
def prefer_huge_pages(start: int, size: int) -> None:
    """A calendar writes all over its memory, and with small pages most of those writes miss the TLB."""
    if HUGE_PAGE_ADVICE:
        madvise((start + 4095) & ~4095, size - 4096, HUGE_PAGE_ADVICE)


@native
def resize(old: int, size: int) -> int:
    """Like realloc. With no memory the process ends, as it would at the hands of the system."""
    data = realloc(old, max(size, 1))
    if data == 0:
        abort()
    return data


@seldom
def grow(buffer: Buffer, size: int) -> None:
    buffer.capacity = max(size, 2 * buffer.capacity, 256)
    buffer.data = resize(buffer.data, buffer.capacity)


@native
def reserve(buffer: Buffer, size: int) -> int:
    """Make room for `size` bytes in all, and return where they start."""
    if size > buffer.capacity:
        grow(buffer, size)
    return buffer.data


@native
def extend(buffer: Buffer, size: int) -> int:
    """Add `size` bytes to the end, and return where they start."""
    start = buffer.size
    buffer.size = start + size
    return reserve(buffer, start + size) + start


@native
def slot(buffer: Buffer, index: int, size: int) -> int:
    """The address of an item in an array that is all zeros until it is used."""
    missing = (index + 1) * size - buffer.size
    if missing > 0:
        memset(extend(buffer, missing), 0, missing)
    return buffer.data + index * size


@export
def release(buffer: Buffer) -> None:
    free(buffer.data)
    buffer.data = buffer.size = buffer.capacity = 0


@native
def mix(state: int, value: int) -> int:
    """Fold a word into a hash. Each step is a bijection, so no earlier difference is lost."""
    state = times(state ^ value, 0x2545F4914F6CDD1D)
    return state ^ shift_down(state, 29)
