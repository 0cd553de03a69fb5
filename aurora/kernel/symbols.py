"""Numbers for payload shapes, tables and statistics, as the core needs them.

A number means something only in this process. Whatever leaves it carries the texts instead.
"""

import threading

from aurora.kernel import shapes
from aurora.kernel.layout import INLINE_BYTES, KIND_MASK, LONG_MESSAGE, PICKLED, SPILLED


class Symbols:
    def __init__(self, *first: str) -> None:
        self.texts = list(first)
        self._numbers = {text: number for number, text in enumerate(first)}
        self._lock = threading.Lock()

    def number(self, text: str) -> int:
        with self._lock:
            if text not in self._numbers:
                self._numbers[text] = len(self.texts)
                self.texts.append(text)
            return self._numbers[text]


KINDS = Symbols(
    "on_start",
    "on_finish",
    shapes.to_text(shapes.NONE),
    "pickled",
    "own event",
    "short message",
    "long message",
)
TABLES = Symbols()
STATISTICS = Symbols()
TALLY, LEVEL = "tally ", "level "


def kind(text: str) -> int:
    """The kind as events carry it: its number, and whether its payload spills."""
    # Read first, so that a text which is not a shape never gets a number.
    shape = None if text in KINDS.texts[: LONG_MESSAGE + 1] else shapes.from_text(text)
    number = KINDS.number(text)
    if number > KIND_MASK:
        raise OverflowError(f"one process can tell at most {KIND_MASK:,} shapes of payload apart")
    if shape is None:
        return number | SPILLED if number in (PICKLED, LONG_MESSAGE) else number
    return number | SPILLED if 8 * len(shapes.leaves(shape)) > INLINE_BYTES else number


def linker_name(family: str, text: str) -> str:
    return f"{family}.{text.encode(errors='surrogatepass').hex()}"


def resolve(name: str) -> int:
    """The number behind a name from `linker_name`; 0 for any other."""
    family, _, encoded = name.partition(".")
    lookup = {"kind": kind, "table": TABLES.number, "statistic": STATISTICS.number}.get(family)
    return lookup(bytes.fromhex(encoded).decode(errors="surrogatepass")) if lookup else 0
