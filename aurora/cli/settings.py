"""The keys of the daemons' files. docs/configuration.md describes each."""

import re
import shutil
from pathlib import Path
from typing import Annotated

import msgspec

from aurora.host import scores, system
from aurora.host.addresses import EVERYWHERE, BrokerAddress
from aurora.host.config import Amount, Host, Ini, Port, Section, Words, fold
from aurora.host.errands import Capability
from aurora.host.hours import Hours
from aurora.host.manners import Manners
from aurora.host.nodes import Place, StoreOptions
from aurora.protocol.messages import HEARTBEAT_SECONDS, MOST_SLOTS
from aurora.protocol.runs import MIB, Name
from aurora.services.master import ProxyOptions

Interval = Annotated[float, msgspec.Meta(ge=1, le=3_600_000, description="from 1 to 3600000 milliseconds")]
Seconds = Annotated[float, msgspec.Meta(gt=0, le=600, description="above 0 and at most 600 seconds")]
SECTION = "Configuration"


class Common(Section):
    bind: Host | None = None
    ip: Host | None = msgspec.field(default=None, name="IP")
    port: Port = 0
    threads: Annotated[int, msgspec.Meta(ge=1, le=256)] = 1
    log_file: Path | None = None

    def place(self, ini: Ini, broker: BrokerAddress) -> Place:
        if self.ip == EVERYWHERE:
            raise ini.error(
                SECTION, "IP", f"is the address that others dial; to listen on all, set Bind = {self.ip}"
            )
        known_as = self.ip or (self.bind if self.bind != EVERYWHERE else None) or broker.facing_address()
        return Place(self.bind or known_as, self.port, known_as)


class Aliasing(Common):
    ip_aliases: list[str] = msgspec.field(default_factory=list, name="IPAliases")

    def aliases(self, ini: Ini) -> dict[str, str]:
        """Each item is a pair, or else two items in a row are."""
        items = [re.split(r"\s*(?:->|=>|[=:>/|\s])\s*", item) for item in self.ip_aliases]
        hosts = [host for item in items for host in item]
        is_paired = {len(item) for item in items} in ({1}, {2}, set()) and len(hosts) % 2 == 0
        if not (is_paired and all(re.fullmatch(r"[\w.-]+", host) for host in hosts)):
            raise ini.error(
                SECTION, "IPAliases", "must be pairs, as in 10.0.0.2=192.0.2.2, 10.0.0.3=192.0.2.3"
            )
        return dict(zip(hosts[::2], hosts[1::2], strict=True))


class BrokerSettings(Aliasing):
    port: Port | None = None  # type: ignore[assignment]
    proxy_heartbeat: Annotated[float, msgspec.Meta(ge=20, le=600_000)] = 1000 * HEARTBEAT_SECONDS


class ProxySettings(Aliasing):
    distribute_work_waittime: Interval = 1000 * ProxyOptions.push_seconds
    lease_expire_check_waittime: Interval = 1000 * ProxyOptions.sweep_seconds
    fault_tolerance_waittime: Amount = 1000 * ProxyOptions.replication_seconds
    fault_tolerance_save_to_disk: bool = True

    def options(self, ini: Ini) -> ProxyOptions:
        waits = self.distribute_work_waittime, self.lease_expire_check_waittime, self.fault_tolerance_waittime
        return ProxyOptions(waits[0] / 1000, waits[1] / 1000, waits[2] / 1000, self.aliases(ini))


class StateStoreSettings(Common):
    memory: Amount = 0
    backup: bool = False
    fault_tolerance_waittime: Amount = 10
    fault_tolerance_save_to_disk: bool = True

    def options(self) -> StoreOptions:
        return StoreOptions(int(self.memory * MIB), self.backup, self.fault_tolerance_waittime / 1000)


class MessageStoreSettings(StateStoreSettings):
    fault_tolerance_waittime: Amount = 0


class ClientSettings(Common):
    sim_pkg_id: Name | None = msgspec.field(default=None, name="SimPkgID")
    cores: Annotated[int, msgspec.Meta(ge=0, le=MOST_SLOTS)] = 0
    memory: Amount = 0
    disk: Amount = 0
    iterations: Annotated[int, msgspec.Meta(ge=0, le=2**62)] = 0
    whetstone_time: Seconds = scores.SECONDS
    dhrystone_time: Seconds = scores.SECONDS
    install_requirements: bool = False
    dedicated: bool = False
    owner_load: Annotated[
        float, msgspec.Meta(gt=0, le=100, description="above 0 and at most 100 percent")
    ] = 30
    on_battery: bool = False
    hours: list[str] = []

    def manners(self, ini: Ini, is_dedicated: bool) -> Manners:
        try:
            hours = Hours(self.hours)
        except ValueError as error:
            raise ini.error(SECTION, "Hours", str(error)) from None
        for key in ini.keys(SECTION) if is_dedicated else ():
            if fold(key) in (fold("OwnerLoad"), fold("OnBattery")):
                raise ini.error(SECTION, key, "does not apply to a dedicated client")
        return Manners(hours, is_dedicated, self.owner_load / 100, self.on_battery)

    @property
    def slots(self) -> int:
        return self.cores or min(system.cores(), MOST_SLOTS)


class _Capability(Section):
    capability: Name
    program: str
    arguments: Words = []
    versions: list[Name] = []


def capability_in(ini: Ini) -> Capability | None:
    if not (ini.keys("Capability") or ini.keys("Versions")):
        return None
    given = ini.section("Capability", _Capability)
    paths = ini.values("Versions", dict.fromkeys(given.versions, str), given.versions)
    versions = {name: _program(ini, "Versions", name, path) for name, path in paths.items()}
    return Capability(
        given.capability, _program(ini, "Capability", "Program", given.program), given.arguments, versions
    )


def _program(ini: Ini, section: str, key: str, text: str) -> str:
    """A path, or a bare name that is not beside the file, and is looked for on PATH."""
    found = shutil.which(ini.resolve(text)) or (None if re.search(r"[/\\]", text) else shutil.which(text))
    if found is None:
        raise ini.error(section, key, f"is {text}, which is not a program on this machine, or not executable")
    if Path(found).suffix.lower() in (".bat", ".cmd"):
        raise ini.error(section, key, "is a batch file, whose arguments Windows would pass through a shell")
    return str(Path(found).absolute())
