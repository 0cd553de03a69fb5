"""The default packing of a plugin: a pickle of its attributes, which may refer to it and its client."""

import io
import pickle
from typing import Any

import numpy as np

from aurora.model.values import Constants, StatePickler, Unpickler, set_state, state_of

_VALUES = (str, bytes, tuple, frozenset, np.dtype)


def own(index: int) -> Any:
    """Stands in a pickle for the plugin, its client or its generator."""
    raise pickle.UnpicklingError("this pickle needs its plugin")


def _surroundings(plugin: Any) -> tuple[Constants, list[Any]]:
    client = getattr(plugin, "client", None)
    return (client._constants, [plugin, client, client.rng]) if client else (Constants(), [plugin])


class _Packer(StatePickler):
    def __init__(self, plugin: Any) -> None:
        constants, owned = _surroundings(plugin)
        super().__init__(constants)
        self._indexes = {id(value): index for index, value in enumerate(owned)}

    def reducer_override(self, value: object) -> Any:
        if id(value) in self._indexes:
            return own, (self._indexes[id(value)],)
        return NotImplemented if value is own else super().reducer_override(value)


class _Gauge(_Packer):
    """Equal values count as one. Whether they are one object depends on when the unit was last restored."""

    def __init__(self, plugin: Any) -> None:
        super().__init__(plugin)
        self._first: dict[Any, Any] = {}

    def persistent_id(self, value: object) -> Any:
        try:
            return self._first.setdefault((type(value), value), value) if isinstance(value, _VALUES) else None
        except (TypeError, AttributeError):
            return None


class _Unpacker(Unpickler):
    def __init__(self, plugin: Any, data: bytes) -> None:
        constants, self._owned = _surroundings(plugin)
        super().__init__(io.BytesIO(data), constants)

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, own.__name__):
            return self._owned.__getitem__
        return super().find_class(module, name)


def pack_attributes(plugin: Any) -> bytes:
    try:
        return _Packer(plugin).dumps(state_of(plugin))
    except Exception:
        for name, value in vars(plugin).items():
            try:
                _Packer(plugin).dumps(value)
            except Exception as cause:
                raise TypeError(f"its attribute {name} cannot be checkpointed: {cause}") from cause
        raise


def size_of_attributes(plugin: Any) -> int:
    """About the size of their pickle, and the same wherever the unit has been."""
    try:
        return len(_Gauge(plugin).dumps(state_of(plugin)))
    except Exception:
        return len(pack_attributes(plugin))


def unpack_attributes(plugin: Any, data: bytes) -> None:
    set_state(plugin, _Unpacker(plugin, data).load())
