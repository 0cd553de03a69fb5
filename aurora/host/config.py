"""Reading .ini and .properties files into typed settings. A key that nothing would read is an error."""

import configparser
import csv
import difflib
import os
import re
import shlex
import types
import typing
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec

T = TypeVar("T", bound=msgspec.Struct)

MOST_BYTES = 1 << 20
SUFFIXES = (".ini", ".properties")

Port = Annotated[int, msgspec.Meta(ge=0, le=65535)]
Host = Annotated[str, msgspec.Meta(pattern=r"^[\w.-]+\Z", description="a host's name or IPv4 address")]
Amount = Annotated[float, msgspec.Meta(ge=0, le=1e12, description="a number, 0 or more")]
# Split as on a command line, where other lists are split at commas.
Words = Annotated[list[str], msgspec.Meta(description="words")]

# All but a comment. A quotation mark shields what it encloses, but an apostrophe within a word does not.
_CONTENT = re.compile(r"""(?:"[^"]*"|(?<![^\s,=:])'[^']*'|[^;#]|(?<=\S)[;#])*""")
# Java would drop any other backslash, and so spoil a Windows path.
_BACKSLASH = re.compile(r"\\([\\:= #!\n]|u[0-9a-fA-F]{4})?")


class ConfigError(ValueError):
    pass


class Section(msgspec.Struct, rename="pascal"):
    pass


def fold(name: str) -> str:
    """Names match whatever their case, and with or without underscores, hyphens and spaces."""
    return re.sub(r"[\s_-]", "", name).lower()


def suggest(name: str, choices: Iterable[str]) -> str:
    known = {fold(choice): choice for choice in choices}
    if close := difflib.get_close_matches(fold(name), known, 1):
        return f"did you mean {known[close[0]]}?"
    return f"it can be {', '.join(known.values())}" if known else "none is expected"


def _uncomment(text: str) -> str:
    match = _CONTENT.match(text.strip())
    return match[0].strip() if match else ""


def _unquote(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" else text


def _read_ini(text: str, path: Path) -> Iterator[tuple[str, list[tuple[str, str]]]]:
    parser = configparser.ConfigParser(interpolation=None, default_section="")
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    # Stripped, or an indented key would continue the value above it.
    parser.read_file(map(_uncomment, text.split("\n")), str(path))
    return ((name, list(parser[name].items())) for name in parser.sections())


def _read_properties(text: str, path: Path) -> Iterator[tuple[str, list[tuple[str, str]]]]:
    import javaproperties

    escaped = _BACKSLASH.sub(lambda match: match[0] if match[1] else r"\\", text)
    for name, value in javaproperties.loads(escaped, object_pairs_hook=list):
        section, _, key = name.partition(".")
        if not (key or name.startswith(";")):
            raise ConfigError(f"{path}: {name} needs its section in front, as in Configuration.{name}")
        if not name.startswith(";"):
            yield section, [(key, _uncomment(value))]


class Ini:
    """With no path, a file that leaves everything to its default."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._sections: dict[str, tuple[str, list[tuple[str, str]]]] = {}
        if path is None:
            return
        try:
            if path.stat().st_size > MOST_BYTES:
                raise ConfigError(f"{path} is over {MOST_BYTES:,} bytes, too large for settings")
            read = _read_properties if path.suffix.lower() == ".properties" else _read_ini
            for name, items in read(path.read_text("utf-8-sig"), path):
                self._sections.setdefault(fold(name), (name.strip(), []))[1].extend(items)
        except OSError as error:
            raise ConfigError(f"cannot read {path}: {error.strerror}") from None
        except UnicodeError:
            raise ConfigError(f"{path} is not UTF-8 text; save it as UTF-8") from None
        except configparser.Error as error:
            raise ConfigError(" ".join(str(error).split())) from None

    def error(self, section: str, key: str, complaint: str) -> ConfigError:
        return ConfigError(f"{self.path}: [{section}] {key} {complaint}")

    def expect(self, *sections: str) -> None:
        for folded, (name, _) in self._sections.items():
            if folded not in map(fold, sections):
                hint = suggest(f"[{name}]", (f"[{section}]" for section in sections))
                raise ConfigError(f"{self.path}: [{name}] is not a section of this file; {hint}")

    def resolve(self, text: str) -> Path:
        return (self.path or Path()).absolute().parent / os.path.expanduser(text.replace("\\", "/"))

    def _items(self, section: str) -> list[tuple[str, str]]:
        return self._sections.get(fold(section), ("", []))[1]

    def keys(self, section: str) -> list[str]:
        """Those that have a value."""
        return [key for key, text in self._items(section) if text]

    def values(self, section: str, wanted: dict[str, Any], required: Iterable[str] = ()) -> dict[str, Any]:
        """A section's values under the names in `wanted`, converted to those types. A blank is no value."""
        known, values = {fold(name): name for name in wanted}, {}
        for key, text in self._items(section):
            if (name := known.get(fold(key))) is None:
                raise self.error(section, key, f"is not a key of that section; {suggest(key, wanted)}")
            if text and name in values:
                raise self.error(section, key, "is given twice")
            try:
                if text:
                    values[name] = self._convert(text, wanted[name])
            except (ValueError, csv.Error) as error:
                raise self.error(section, key, f"cannot be {text!r}; {error}") from None
        for name in sorted(set(required) - values.keys()):
            raise ConfigError(f"{self.path}: [{section}] needs {name}")
        return values

    def _convert(self, text: str, type_: Any) -> Any:
        origin, inner = typing.get_origin(type_), typing.get_args(type_)
        if origin in (typing.Union, types.UnionType) and len(inner) == 2 and inner[1] is type(None):
            return self._convert(text, inner[0])
        if type_ == Words:
            words = shlex.shlex(text, posix=True)
            words.whitespace_split, words.commenters, words.escape = True, "", ""
            return list(words)
        if origin is list:
            items = (item.strip() for item in next(csv.reader([text], skipinitialspace=True)))
            return [self._convert(item, inner[0]) for item in items if item]
        text = _unquote(text)
        if type_ is Path:
            return self.resolve(text)
        if type_ is bool or origin is Literal:
            choices = {str(each): each for each in inner} or configparser.ConfigParser.BOOLEAN_STATES
            if (name := {fold(each): each for each in choices}.get(fold(text))) is None:
                raise ValueError(suggest(text, choices))
            return choices[name]
        return _scalar(text, type_)

    def section(self, name: str, settings: type[T]) -> T:
        fields = {field.encode_name: field for field in msgspec.structs.fields(settings)}
        wanted = {key: field.type for key, field in fields.items()}
        values = self.values(name, wanted, (key for key, field in fields.items() if field.required))
        return settings(**{fields[key].name: value for key, value in values.items()})


def _scalar(text: str, type_: Any) -> Any:
    try:
        return msgspec.convert(text, type_)
    except (msgspec.ValidationError, TypeError):
        pass
    try:
        return msgspec.convert(_number(text), type_, strict=False)
    except (msgspec.ValidationError, TypeError) as error:
        said = next((meta.description for meta in getattr(type_, "__metadata__", ())), None)
        wanted = re.sub(r"`|Expected |, got .*", "", str(error))
        wanted = re.sub(r"^float", "a number", re.sub(r"^int", "a whole number", wanted))
        raise ValueError(f"it must be {said or wanted}") from None


def _number(text: str) -> int | float | str:
    """Python reads more spellings of a number than JSON does, such as .5 and 1_000."""
    for type_ in (int, float):
        try:
            return type_(text)
        except ValueError:
            continue
    return text
