"""The engine's view of the core's memory."""

import ctypes
from typing import Any

import numpy as np

from aurora.kernel.layout import CACHE_LINE, Cell, Header, Kernel
from aurora.kernel.structs import c_type, size_of

HEADER: np.dtype[Any] = np.dtype(c_type(Header))
CELL: np.dtype[Any] = np.dtype(c_type(Cell))
# ctypes would make a class for each size, which takes longer than a small exchange's copying.
_Anything = ctypes.c_char * (1 << 48)


def address(array: np.ndarray | None) -> int:
    return 0 if array is None else int(array.ctypes.data)


def address_of_bytes(data: bytes | memoryview) -> int:
    return address(np.frombuffer(data, np.uint8))


def view(buffer: Any) -> memoryview:
    """Valid until the buffer changes."""
    return memoryview(_Anything.from_address(buffer.data or 1))[: buffer.size]


def contents(buffer: Any) -> bytes:
    return bytes(view(buffer))


def array_of(struct: type, count: int) -> Any:
    return (c_type(struct) * count)()


def new_kernel() -> tuple[bytearray, Any]:
    """A block of memory, and the kernel that lies on its first cache line."""
    block = bytearray(size_of(Kernel) + CACHE_LINE)
    return block, c_type(Kernel).from_buffer(block, -address(np.frombuffer(block, np.uint8)) % CACHE_LINE)


def aligned_rows(count: int, size: int) -> np.ndarray:
    """Zeroed rows that start on a cache line."""
    raw = np.zeros(count * size + CACHE_LINE, np.uint8)
    skip = -address(raw) % CACHE_LINE
    return raw[skip : skip + count * size].reshape(count, size)


def headers(rows: np.ndarray) -> np.ndarray:
    return np.ndarray(len(rows), HEADER, rows, strides=rows.strides[:1])
