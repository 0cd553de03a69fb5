"""The engine's view of the core's memory."""

import ctypes
from typing import Any

import numpy as np

from aurora.kernel.layout import Cell, Header
from aurora.kernel.structs import c_type

HEADER: np.dtype[Any] = np.dtype(c_type(Header))
CELL: np.dtype[Any] = np.dtype(c_type(Cell))


def address(array: np.ndarray | None) -> int:
    return 0 if array is None else int(array.ctypes.data)


def address_of_bytes(data: bytes) -> int:
    return address(np.frombuffer(data, np.uint8))


def contents(buffer: Any) -> bytes:
    return bytes((ctypes.c_char * buffer.size).from_address(buffer.data)) if buffer.size else b""


def array_of(struct: type, count: int) -> Any:
    return (c_type(struct) * count)()


def aligned_rows(count: int, size: int) -> np.ndarray:
    """Zeroed rows that start on a cache line."""
    raw = np.zeros(count * size + 64, np.uint8)
    skip = -address(raw) % 64
    return raw[skip : skip + count * size].reshape(count, size)


def headers(rows: np.ndarray) -> np.ndarray:
    return np.ndarray(len(rows), HEADER, rows, strides=rows.strides[:1])
