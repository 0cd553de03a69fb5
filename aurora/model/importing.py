"""Importing a model's file for its definitions alone, even if it goes on to run the model."""

import contextvars
import types
from typing import Any

_is_importing = contextvars.ContextVar("is_importing", default=False)


class _RunCalled(BaseException):
    def __init__(self, arguments: dict[str, Any]) -> None:
        self.arguments = arguments


def intercept(arguments: dict[str, Any]) -> None:
    """Called first thing by whatever runs a model: aurora.run, submit, sweep and Session."""
    if _is_importing.get():
        raise _RunCalled(dict(arguments))


def execute(module: types.ModuleType, source: bytes, file: str) -> dict[str, Any]:
    """Run a module's code up to any call of aurora.run, and return that call's arguments."""
    token = _is_importing.set(True)
    try:
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    except _RunCalled as call:
        return call.arguments
    finally:
        _is_importing.reset(token)
    return {}
