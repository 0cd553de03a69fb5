"""The command `aurora sweep`."""

import ast
import contextlib
import importlib
import inspect
import sys
import types
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from aurora.cli import sources
from aurora.cli.terminal import GridOption, command, free_folder
from aurora.experiments import design, sweeping
from aurora.experiments.outcome import Sweep
from aurora.grid.connection import printable
from aurora.host.config import suggest

MOST_LINES_SHOWN = 60


def sweep(
    function: Annotated[
        str,
        typer.Argument(help="FILE.py, FILE.py:FUNCTION, or an installed MODULE:FUNCTION. It takes a seed."),
    ],
    parameters: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME=VALUE,VALUE]...", help="Their product is run.")
    ] = None,
    replications: Annotated[int | None, typer.Option("--replications", "-r", help="Default: 1.")] = None,
    only: Annotated[
        list[int] | None, typer.Option(help="Run just this replication. May be repeated.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Fixes the seeds of the replications.")] = 0,
    until: Annotated[float | None, typer.Option(help="For a function that returns a Model.")] = None,
    warmup: Annotated[float | None, typer.Option(help="Likewise.")] = None,
    precision: Annotated[
        list[str] | None,
        typer.Option(metavar="OUTPUT=WIDTH", help="Replicate until its interval is within, say, 0.1 or 5%."),
    ] = None,
    max_replications: Annotated[int | None, typer.Option(help="With --precision. Default: 1000.")] = None,
    file: Annotated[list[Path] | None, typer.Option(help="A data file or folder that it reads.")] = None,
    require: Annotated[list[str] | None, typer.Option(help="A package that it needs, as for pip.")] = None,
    workers: Annotated[int | None, typer.Option(help="How many cores to use. Default: all.")] = None,
    grid: GridOption = None,
    out: Annotated[Path | None, typer.Option(help="The folder for results. Default: a new one.")] = None,
    plot: Annotated[bool, typer.Option("--plot", help="Also draw summary.png.")] = False,
) -> None:
    """Run a function many times, over parameters and seeds. Exits with 1 if any run failed."""
    with command():
        if only and replications is not None:
            raise ValueError("give --only or --replications, not both")
        found = _find(function)
        folder = out or free_folder(design.label(found))
        axes = {name: _values(found, name, text) for name, text in _pairs(parameters).items()}
    with command(f"To resume, run it again with --out {folder}"), warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(printable(str(message)), file=sys.stderr)
        result = sweeping.sweep(
            found,
            axes,
            only or (1 if replications is None else replications),
            seed=seed,
            until=until,
            workers=workers,
            grid=grid,
            out=folder,
            warmup=warmup,
            precision=_pairs(precision) or None,
            max_replications=max_replications,
            files=file or (),
            requirements=require or (),
            progress=True,
        )
        _show(result, folder)
        if plot:
            result.plot().savefig(folder / "summary.png", dpi=150)
            print("  summary.png")
    raise typer.Exit(bool(result.failures))


def _find(text: str) -> Callable[..., Any]:
    place, _, name = (
        (text, "", "") if text.lower().endswith(".py") or ":" not in text else text.rpartition(":")
    )
    module: types.ModuleType
    if place.lower().endswith(".py"):
        module = sources.import_file(Path(place))[0]
    else:
        sys.path.append(str(Path.cwd()))
        module = sources.as_modeller(importlib.import_module, place)
    functions = {key: value for key, value in vars(module).items() if callable(value)}
    seeded = [
        key
        for key, value in functions.items()
        if inspect.isfunction(value)
        and value.__module__ == module.__name__
        and "seed" in inspect.signature(value).parameters
    ]
    if name and name not in functions:
        raise ValueError(f"{place} has no function {name}; {suggest(name, seeded)}")
    if not name and len(seeded) != 1:
        advice = f"name one, as in {place}:{seeded[0]}" if seeded else "a sweep calls function(seed=..., ...)"
        raise ValueError(f"{place} has {len(seeded)} functions that take a seed; {advice}")
    return functions[name or seeded[0]]  # type: ignore[no-any-return]


def _pairs(words: list[str] | None) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for word in words or ():
        name, _, text = (part.strip() for part in word.partition("="))
        if not (name and text):
            raise ValueError(f"{word!r} must be NAME=VALUE, with commas and no spaces between values")
        if name in pairs:
            raise ValueError(f"{name} is given twice; list its values with commas")
        pairs[name] = text
    return pairs


def _values(function: Callable[..., Any], name: str, text: str) -> list[Any]:
    """Python's literals, and otherwise text. A parameter whose annotation or default is text gets text."""
    parameter = inspect.signature(function).parameters.get(name)
    words = [word.strip() for word in text.removesuffix(",").split(",")]
    if parameter and (parameter.annotation in (str, "str") or isinstance(parameter.default, str)):
        return words
    with contextlib.suppress(ValueError, SyntaxError):
        values = list(ast.literal_eval(f"[{text}]"))
        # Brackets round the whole are a list of values, as in Python.
        return values[0] if len(values) == 1 and isinstance(values[0], list) else values
    values = list(map(_literal, words))
    texts = [value for value in values if isinstance(value, str)]
    is_number = parameter and (
        parameter.annotation in (int, float, "int", "float") or type(parameter.default) in (int, float)
    )
    if texts and (is_number or "" in texts):
        raise ValueError(f"{name} has the value {texts[0]!r}, which is not a number; list them as in 1,2.5,3")
    return values


def _literal(word: str) -> Any:
    for read in (int, float, lambda word: {"true": True, "false": False, "none": None}[word.lower()]):
        with contextlib.suppress(ValueError, KeyError):
            return read(word)
    return word


def _show(result: Sweep, folder: Path) -> None:
    print(f"{repr(result)[1:-1]}, in {result.stats['seconds']:.1f} s\n")
    lines = [[*result.parameters, "output", "mean", "std", "95% low", "95% high", "n"]]
    for output in result.outputs:
        for point, found in zip(result.points, result.intervals(output), strict=True):
            values = [design.label(point.get(name, "")) for name in result.parameters]
            lines.append([*values, output, *(f"{figure:.6g}" for figure in found[:-1]), str(found.n)])
    widths = [max(map(len, column)) for column in zip(*lines[:MOST_LINES_SHOWN], strict=True)]
    for line in lines[:MOST_LINES_SHOWN]:
        print(printable("  ".join(map(str.rjust, line, widths))))
    if len(lines) > MOST_LINES_SHOWN:
        print(f"and {len(lines) - MOST_LINES_SHOWN:,} more")
    print(f"\nResults are in {folder}\n  runs and summary, as .csv and .parquet")
    if result.failures:
        print("  failures.txt")
