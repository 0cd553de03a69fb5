"""What is known while one handler compiles. Numba freezes globals, so none of it may outlive that."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core import types
from numba.core.registry import cpu_target

from aurora.kernel.compiler.words import refuse
from aurora.kernel.fields import check_dtype

T = TypeVar("T")

TYPING = cpu_target.typing_context
_caches: list[Any] = []
_pipelines: list[type] = []


def remembered(function: Callable[..., T]) -> Callable[..., T]:
    _caches.append(cached := functools.cache(function))
    return cached


@contextlib.contextmanager
def compiling(pipeline: type) -> Iterator[None]:
    _pipelines.append(pipeline)
    try:
        cpu_target.target_context.refresh()
        yield
    finally:
        _pipelines.pop()
        for cache in _caches:
            cache.cache_clear()


@remembered
def dispatcher(function: Callable[..., Any]) -> Any:
    options = {"boundscheck": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(pipeline_class=_pipelines[-1], **options)(function)


def resolve(function: Callable[..., Any], args: tuple[Any, ...], kws: dict[str, Any]) -> tuple[Any, Any]:
    """Compile a function for these argument types, and return its type and signature."""
    callee = types.Dispatcher(dispatcher(function))
    # Only strings stay literal: they name statistics, whereas each number would compile a copy.
    general = [each if isinstance(each, types.StringLiteral) else types.unliteral(each) for each in args]
    return callee, callee.get_call_type(TYPING, general, kws)


def constant_type(value: Any, name: str) -> Any:
    """The type of a global or a class attribute."""
    for item in value if isinstance(value, tuple) else ():
        constant_type(item, name)
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise refuse(f"{name} does not fit in a 64-bit integer")
    try:
        if isinstance(value, np.ndarray):
            check_dtype(value.dtype)
            return TYPING.resolve_value_type(value).copy(readonly=True)
        if isinstance(value, list | dict | set):
            raise ValueError
        return types.literal(value) if isinstance(value, str) else TYPING.resolve_value_type(value)
    except TypeError as error:
        raise refuse(f"{name} {error}") from None
    except ValueError:
        raise refuse(
            f"compiled code cannot use {name}, a {type(value).__name__}; it can read numbers, tuples and "
            "NumPy arrays, and call plain functions and those of math and NumPy"
        ) from None
