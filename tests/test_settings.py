"""Files of settings, as people save and mistype them."""

import re
import sys

import msgspec
import pytest
from processes import ROOT

from aurora.cli import packages, settings
from aurora.host import scores
from aurora.host.addresses import BrokerAddress
from aurora.host.config import ConfigError, Ini
from aurora.host.nodes import Place

CLIENT = f"""
[Broker]
IP = grid.example
[Configuration]
SimPkgID = a#1
LogFile = logs/new client.log
Memory = 2048
[Capability]
Capability = solver
Program = "{sys.executable}"
Arguments = --title "a ; b" C:\\temp\\x
Versions = V2.0
[Versions]
V2.0 = {sys.executable}
"""
PROPERTIES = f"""
! Java's style
broker.ip: grid.example
Configuration.SimPkgID = a#1
Configuration.LogFile = logs\\new client.log
Configuration.Memory 2048
Capability.Capability = solver ; the usual
Capability.Program = {sys.executable}
Capability.Arguments = --title "a ; b" \\
    C\\:\\\\temp\\\\x
Capability.Versions = V2.0
Versions.V2.0 = {sys.executable}
"""


@pytest.fixture
def read(tmp_path):
    def read(text, suffix=".ini"):
        path = tmp_path / f"a2client{suffix}"
        path.write_bytes(text.encode())
        ini = Ini(path)
        ini.expect("Broker", "Configuration", "Capability", "Versions")
        own = ini.section("Configuration", settings.ClientSettings)
        return ini.section("Broker", BrokerAddress), own, settings.capability_in(ini)

    return read


def test_values_arrive_as_they_were_meant(read, tmp_path):
    broker, own, capability = read(CLIENT)
    assert (str(broker), own.sim_pkg_id, own.memory) == ("grid.example:7470", "a#1", 2048)
    assert own.log_file == tmp_path / "logs" / "new client.log"
    assert capability.command("v2.0") == [sys.executable, "--title", "a ; b", "C:\\temp\\x"]


@pytest.mark.parametrize(
    ("text", "suffix"),
    [
        ("\ufeff" + CLIENT.replace("\n", "\r\n"), ".INI"),
        (CLIENT.replace("\n", "\r"), ".ini"),
        (CLIENT.replace("\n", "  ; it's [so]\n\t"), ".ini"),
        (CLIENT.replace("[Configuration]", "[ CONFIGURATION ]").replace("SimPkgID", "simpkg_id"), ".ini"),
        (
            CLIENT.replace("logs/new client.log", "'.\\logs\\new client.log'").replace("2048", '"2048"'),
            ".ini",
        ),
        (CLIENT.replace("Memory = 2048", "Disk =") + "[configuration]\nMemory: 2048.0", ".ini"),
        (PROPERTIES, ".properties"),
        ("\ufeff" + PROPERTIES.replace("\n", "\r\n"), ".properties"),
    ],
)
def test_other_spellings_read_the_same(read, text, suffix):
    assert read(text, suffix) == read(CLIENT)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("Memory", "Memroy", r"\[Configuration\] Memroy is not a key of that section; did you mean Memory\?"),
        ("2048", "2 GB", "Memory cannot be '2 GB'; it must be a number, 0 or more"),
        ("2048", "nan", "Memory cannot be 'nan'"),
        ("Memory = 2048", "Cores = 1.5", "Cores cannot be '1.5'; it must be a whole number"),
        ("Memory = 2048", "Port = 70000", "Port cannot be '70000'; it must be a whole number <= 65535"),
        ("[Versions]", "[Version]", r"did you mean \[Versions\]"),
        ("grid.example", "grid.example:7470", "IP cannot be .* a host's name"),
        ("\nV2.0 =", "\nV2.1 =", r"\[Versions\] V2.1 is not a key of that section; did you mean V2.0"),
        ("Versions = V2.0", "Versions = V2.0, V3", r"\[Versions\] needs V3"),
        ('"a ; b"', '"a b', "Arguments cannot be .* No closing quotation"),
        (f'"{sys.executable}"', "no/such", "Program is no/such, which is not a program"),
        ("[Broker]\n", "", "no section headers"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_fix(read, old, new, words):
    with pytest.raises(ConfigError, match=words) as caught:
        read(CLIENT.replace(old, new))
    assert "a2client.ini" in str(caught.value)


def section(tmp_path, kind, text):
    (tmp_path / "own.ini").write_text(f"[Configuration]\n{text}")
    ini = Ini(tmp_path / "own.ini")
    return ini, ini.section("Configuration", kind)


@pytest.mark.parametrize("text", ["a=b, c=d", "a:b,c:d", "a -> b, c -> d", "a, b, c, d", "a b, c d"])
def test_aliases_are_pairs_however_they_are_written(tmp_path, text):
    ini, own = section(tmp_path, settings.BrokerSettings, f"IPAliases = {text}")
    assert own.aliases(ini) == {"a": "b", "c": "d"}


@pytest.mark.parametrize("text", ["a", "a=b, c", "a=b=c=d", "a=b, c, d"])
def test_aliases_that_do_not_pair_up_are_refused(tmp_path, text):
    ini, own = section(tmp_path, settings.BrokerSettings, f"IPAliases = {text}")
    with pytest.raises(ConfigError, match="IPAliases must be pairs"):
        own.aliases(ini)


def test_the_services_keys_reach_their_cores(tmp_path):
    text = (
        "DistributeWorkWaittime=1500\nLeaseExpireCheckWaittime=2500\nFaultToleranceWaittime=0\nIPAliases=a=b"
    )
    ini, own = section(tmp_path, settings.ProxySettings, text)
    assert vars(own.options(ini)) == {
        "push_seconds": 1.5,
        "sweep_seconds": 2.5,
        "replication_seconds": 0,
        "aliases": {"a": "b"},
        "clock_offset": 0,
    }
    _, own = section(
        tmp_path, settings.StateStoreSettings, "Memory=3\nBackup=Yes\nFaultToleranceWaittime=250"
    )
    assert vars(own.options()) == {"capacity_bytes": 3 << 20, "is_backup": True, "replication_seconds": 0.25}
    with pytest.raises(ConfigError, match="did you mean true"):
        section(tmp_path, settings.StateStoreSettings, "Backup = ture")


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("", Place("127.0.0.1", 0, "127.0.0.1")),
        ("Bind = 127.0.0.2\nPort = 9", Place("127.0.0.2", 9, "127.0.0.2")),
        ("IP = 127.0.0.3", Place("127.0.0.3", 0, "127.0.0.3")),
        ("Bind = 0.0.0.0", Place("0.0.0.0", 0, "127.0.0.1")),
        ("Bind = 0.0.0.0\nIP = outer", Place("0.0.0.0", 0, "outer")),
    ],
)
def test_bind_is_where_it_listens_and_ip_what_others_dial(tmp_path, text, place):
    ini, own = section(tmp_path, settings.ProxySettings, text)
    assert own.place(ini, BrokerAddress()) == place


@pytest.mark.parametrize("benchmark", [scores.whetstone, scores.dhrystone])
def test_a_score_is_thousands_of_passes_a_second_and_is_measured_once(benchmark, tmp_path, monkeypatch):
    monkeypatch.setenv("AURORA_CACHE", str(tmp_path))
    readings = iter(range(100))
    monkeypatch.setattr(scores.time, "thread_time", lambda: next(readings) / 100)
    assert [scores.score(benchmark, 0.095), scores.score(benchmark, 0.095)] == [90, 90]
    assert next(readings) == 11
    assert scores.score(benchmark, 0.035) == 75


def test_the_reference_lists_every_key():
    kinds = [BrokerAddress, packages.Settings, settings._Capability]
    kinds += [each for name, each in vars(settings).items() if name.endswith("Settings")]
    keys = {field.encode_name for kind in kinds for field in msgspec.structs.fields(kind)}
    first_cells = re.findall(
        r"^\| (`.*?) \|", (ROOT / "docs" / "configuration.md").read_text("utf-8"), re.MULTILINE
    )
    assert keys <= set(re.findall(r"\w+", " ".join(first_cells)))
