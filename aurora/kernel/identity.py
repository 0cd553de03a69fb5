"""A hash of a function or a value, with all the code and data that it can reach."""

import ast
import contextlib
import hashlib
import inspect
from typing import Any

from aurora.kernel import shipping
from aurora.model.reach import LINE, PICKLES_CACHE, Reach
from aurora.model.values import Constants


def identify(root: Any, as_before: bool = False) -> str:
    """Comments, line numbers and file names do not count, since a notebook's change with every start.

    `as_before` gives what releases up to 0.3.0 stored. Ask for that first, since identifying pickles.
    """
    unseen = () if as_before else (LINE, PICKLES_CACHE)
    reach = Reach([root], unseen=unseen)
    digest = hashlib.sha256(reach.fingerprint(with_places=False).encode())
    code = Constants(filter(callable, reach.values))
    for value in reach.values:
        # What cannot be pickled, such as a lock, holds no parameters.
        with contextlib.suppress(Exception):
            digest.update(code.dumps(_data(value, unseen)))
    for name, module in sorted(shipping.sources_of(reach).items()):
        digest.update(f"{name}{ast.dump(shipping.parse(module.source))}".encode(errors="backslashreplace"))
    return digest.hexdigest()


def _data(value: Any, unseen: tuple[str, ...]) -> Any:
    if type(value) is dict and not value.keys().isdisjoint(unseen):
        return {key: item for key, item in value.items() if key not in unseen}
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if (
        inspect.isclass(value)
        or inspect.ismodule(value)
        or inspect.ismethod(value)
        or hasattr(value, "__get__")
    ):
        return None
    if not callable(value):
        return value
    return vars(value) if hasattr(value, "__dict__") else value.__reduce__()
