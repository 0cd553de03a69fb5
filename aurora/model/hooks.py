"""A misspelt hook would never be called, and the run would go on without it."""

import difflib

from aurora.model.errors import ModelError


def check_spelling(cls: type, base: type) -> None:
    hooks = [name for name, member in vars(base).items() if callable(member) and name[0] != "_"]
    unused = {hook.replace("_", ""): hook for hook in hooks if getattr(cls, hook) is getattr(base, hook)}
    for name, member in vars(cls).items():
        if callable(member) and name not in hooks and name[0] != "_":
            for close in difflib.get_close_matches(name.replace("_", "").lower(), unused, 1, 0.9):
                raise ModelError(
                    f"{cls.__name__}.{name} would never be called; did you mean {unused[close]}?"
                )
