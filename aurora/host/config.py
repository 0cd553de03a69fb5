"""Reading ini files into typed settings. A key that nothing would read is an error."""

import configparser
import difflib
import os
import re
import socket
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from aurora.host.loop import endpoint

T = TypeVar("T", bound=msgspec.Struct)

BROKER_PORT = 7470
MOST_BYTES = 1 << 20
Port = Annotated[int, msgspec.Meta(ge=0, le=65535)]
Host = Annotated[str, msgspec.Meta(pattern=r"^[\w.-]+\Z")]


class ConfigError(ValueError):
    pass


def fold(name: str) -> str:
    """Names match whatever their case, and with or without underscores."""
    return name.strip().replace("_", "").lower()


class Section(msgspec.Struct, rename="pascal"):
    pass


class BrokerAddress(Section):
    ip: Host = msgspec.field(default="127.0.0.1", name="IP")
    port: Annotated[int, msgspec.Meta(ge=1, le=65535)] = BROKER_PORT

    @property
    def endpoint(self) -> str:
        return endpoint(self.ip, self.port)

    def facing_address(self) -> str:
        """This machine's address on the way to the broker. Finding it sends nothing."""
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            try:
                probe.connect((self.ip, self.port))
            except OSError as error:
                raise ConfigError(f"there is no route to the broker at {self.ip}: {error.strerror}") from None
            return str(probe.getsockname()[0])


class Ini:
    """With no path, a file that leaves everything to its default."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._sections: dict[str, tuple[str, dict[str, str]]] = {}
        if path is None:
            return
        parser = configparser.ConfigParser(
            interpolation=None, inline_comment_prefixes=(";", "#"), default_section=""
        )
        parser.optionxform = str  # type: ignore[assignment, method-assign]
        try:
            if path.stat().st_size > MOST_BYTES:
                raise ConfigError(f"{path} is over {MOST_BYTES:,} bytes, too large for an ini file")
            # An indented key would otherwise continue the value above it.
            parser.read_file(map(str.strip, path.read_text("utf-8-sig").splitlines()), str(path))
        except OSError as error:
            raise ConfigError(f"cannot read {path}: {error.strerror}") from None
        except UnicodeError:
            raise ConfigError(f"{path} is not UTF-8 text; save it as UTF-8") from None
        except configparser.Error as error:
            raise ConfigError(" ".join(str(error).split())) from None
        for name in parser.sections():
            if fold(name) in self._sections:
                raise ConfigError(f"{path} has two [{name}] sections")
            self._sections[fold(name)] = name, dict(parser[name])

    def expect(self, *sections: str) -> None:
        for folded, (name, _) in self._sections.items():
            if folded not in map(fold, sections):
                raise ConfigError(
                    f"{self.path}: [{name}] is not one of {', '.join(f'[{s}]' for s in sections)}"
                )

    def values(self, section: str, types: dict[str, Any], required: set[str]) -> dict[str, Any]:
        """A section's values under the names in `types`, converted to those types."""
        known, values = {fold(name): name for name in types}, {}
        for key, text in self._sections.get(fold(section), ("", {}))[1].items():
            where = f"{self.path}: [{section}] {key}"
            if (name := known.get(fold(key))) is None:
                close = difflib.get_close_matches(fold(key), known, 1)
                hint = (
                    f"did you mean {known[close[0]]}?"
                    if close
                    else f"it takes {', '.join(types) or 'no keys'}"
                )
                raise ConfigError(f"{where} is not a key of that section; {hint}")
            if name in values:
                raise ConfigError(f"{where} is given twice")
            try:
                values[name] = self._convert(text, types[name])
            except msgspec.ValidationError as error:
                wanted = re.sub(r"`|, got .*| \| null", "", str(error))
                raise ConfigError(f"{where} cannot be {text!r}. {wanted}") from None
        for name in sorted(required - values.keys()):
            raise ConfigError(f"{self.path}: [{section}] needs {name}")
        return values

    def _convert(self, text: str, type_: Any) -> Any:
        if type_ == list[Path]:
            return [self._convert(item.strip(), Path) for item in text.split(",") if item.strip()]
        if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'":
            text = text[1:-1]
        if type_ is Path:
            return (self.path or Path()).absolute().parent / Path(text.replace("\\", "/")).expanduser()
        if type_ is bool:
            return msgspec.convert(configparser.ConfigParser.BOOLEAN_STATES.get(text.lower(), text), bool)
        try:
            return msgspec.convert(text, type_)
        except msgspec.ValidationError:
            return msgspec.convert(_number(text), type_, strict=False)

    def section(self, name: str, settings: type[T]) -> T:
        fields = {field.encode_name: field for field in msgspec.structs.fields(settings)}
        types = {key: field.type for key, field in fields.items()}
        values = self.values(name, types, {key for key, field in fields.items() if field.required})
        return settings(**{fields[key].name: value for key, value in values.items()})


def _number(text: str) -> int | float | str:
    """Python reads more spellings of a number than JSON does, such as .5 and 1_000."""
    for type_ in (int, float):
        try:
            return type_(text)
        except ValueError:
            continue
    return text


def find_broker(grid: str | os.PathLike[str]) -> BrokerAddress:
    """From HOST, HOST:PORT or an ini file."""
    if not isinstance(grid, str) or grid.lower().endswith(".ini") or os.path.isfile(grid):
        return Ini(Path(grid)).section("Broker", BrokerAddress)
    host, _, port = grid.removeprefix("tcp://").partition(":")
    try:
        return msgspec.convert({"IP": host, "Port": port or BROKER_PORT}, BrokerAddress, strict=False)
    except msgspec.ValidationError:
        raise ConfigError(f"a grid is HOST:PORT or an ini file, not {grid!r}") from None
