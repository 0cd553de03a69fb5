"""What Jupyter shows."""

import html
import itertools
import sys
from collections.abc import Callable, Iterable
from typing import Any

MOST_ROWS = 40


def _cell(tag: str, value: Any) -> str:
    text = f"{value:,.6g}" if isinstance(value, float) else f"{value:,}" if type(value) is int else str(value)
    # The class keeps MathJax from reading a $ in the text.
    return f'<{tag} class="tex2jax_ignore mathjax_ignore">{html.escape(text)}</{tag}>'


def table(names: Iterable[str], rows: Iterable[Iterable[Any]]) -> str:
    shown = list(itertools.islice(rows, MOST_ROWS + 1))
    lines = ["".join(_cell("td", value) for value in row) for row in shown[:MOST_ROWS]]
    lines += [_cell("td", "and more")] * (len(shown) > MOST_ROWS)
    head = "".join(_cell("th", name) for name in names)
    body = "".join(f"<tr>{line}</tr>" for line in lines)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def progress_bar() -> Callable[[float | None, str], None] | None:
    """A function that shows a share and a text in the running cell. None outside a notebook."""
    shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    if not hasattr(shell, "kernel"):
        return None
    handle = sys.modules["IPython.display"].display({"text/plain": ""}, raw=True, display_id=True)

    def show(share: float | None, text: str) -> None:
        value = "" if share is None else f' value="{share:.4f}"'
        handle.update(
            {"text/html": f"<progress{value}></progress> {_cell('span', text)}", "text/plain": text}, raw=True
        )

    return show
