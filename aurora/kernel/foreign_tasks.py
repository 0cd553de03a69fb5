"""Native task-parallel plugins. The structs here mirror include/aurora.h."""

import ctypes
import functools
import os
from collections.abc import Callable
from typing import Any

from aurora.kernel import libraries
from aurora.kernel.faults import BrokenRule
from aurora.model.native import NativePlugin
from aurora.model.tasks import TaskParallelPlugin

_PARAMETER, _ADD_ARGUMENT, _FAIL = range(3)
_Call = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int64, ctypes.c_char_p)
_Hook = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class _Task(ctypes.Structure):
    _fields_ = (*((name, ctypes.c_int64) for name in ("unit", "units", "exit_code")), ("call", _Call))


class _Definition(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("pre_run", _Hook), ("post_run", _Hook))


class _Adapter(TaskParallelPlugin):
    __slots__ = ("_definition",)

    def __init__(self, definition: _Definition) -> None:
        self._definition = definition

    def app_pre_run(self) -> None:
        self._run(self._definition.pre_run)

    def app_post_run(self) -> None:
        self.client.exit_code = self._run(self._definition.post_run)

    def _run(self, hook: Any) -> int:
        client, strings, failures = self.client, [], []

        def call(what: int, text: bytes | None) -> int | None:
            word = os.fsdecode(text or b"")
            if what == _ADD_ARGUMENT:
                client.arguments.append(word)
            elif what == _FAIL:
                failures.append(word)
            elif word in vars(self):
                strings.append(ctypes.create_string_buffer(os.fsencode(str(vars(self)[word]))))
                return ctypes.addressof(strings[-1])
            return None

        task = _Task(client.unit, client.units, client.exit_code or 0, _Call(call))
        if hook:
            hook(ctypes.addressof(task))
        if failures:
            raise BrokenRule(failures[0])
        return int(task.exit_code)


def load(plugin: NativePlugin) -> Callable[[], TaskParallelPlugin]:
    found = libraries.load(plugin, "aurora_task_manifest", _Definition)
    return functools.partial(_Adapter, libraries.choose(plugin, found))
