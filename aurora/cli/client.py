"""The command a2client."""

import math
import time
from typing import Annotated

import msgspec
import typer

from aurora.cli import serving, settings
from aurora.cli.serving import DaemonOption, JoinOption, LogOption
from aurora.cli.terminal import ConfigOption, application, command, read_config
from aurora.client.meter import ACTIVITIES
from aurora.client.supervisor import ClientOptions, Supervisor
from aurora.host import addresses, autostart, keys, nodes, pruning, scores
from aurora.host.manners import Manners
from aurora.protocol.core import log
from aurora.protocol.messages import Role
from aurora.protocol.runs import MIB, Totals

# How long it waits to hand back what it holds, and for the last word on its totals.
HAND_BACK_SECONDS, FAREWELL_SECONDS = 20.0, 1.0

a2client = application()


@a2client.command(epilog=a2client.info.epilog)
def client(
    config: ConfigOption = None,
    log_file: LogOption = None,
    daemon: DaemonOption = False,
    join: JoinOption = None,
    dedicated: Annotated[
        bool, typer.Option("--dedicated", envvar="AURORA_DEDICATED", help="Nobody else uses this machine.")
    ] = False,
    install: Annotated[
        bool, typer.Option("--install", help="Start it now and at each login, with these options.")
    ] = False,
    uninstall: Annotated[bool, typer.Option("--uninstall", help="Stop that.")] = False,
) -> None:
    """A client: runs work units on this machine's cores."""
    with command():
        if uninstall:
            print(autostart.uninstall())
            return
        serving.join(join, Role.CLIENT)
        ini = read_config("a2client", config)
        ini.expect("Broker", settings.SECTION, "Capability", "Versions")
        own, capability = ini.section(settings.SECTION, settings.ClientSettings), settings.capability_in(ini)
        if (own.bind or own.ip) and not own.port:
            raise ini.error(
                settings.SECTION, "Bind" if own.bind else "IP", "is for a push client, which needs a Port"
            )
        broker = addresses.broker_in(ini, Role.CLIENT)
        place = own.place(ini, broker) if own.port else None
        own_keys = keys.load(Role.CLIENT, broker.ip, broker.port)
        manners = own.manners(ini, dedicated or own.dedicated)
        if install:
            print(autostart.install(ini.path, log_file or own.log_file, manners.is_dedicated))
            return
        with serving.serving("a2client", own_keys, own.threads, log_file or own.log_file, daemon) as service:
            profile = msgspec.structs.replace(
                nodes.profile(capability),
                memory_bytes=int(own.memory * MIB),
                disk_bytes=int(own.disk * MIB),
                whetstone=scores.score(scores.whetstone, own.whetstone_time),
                dhrystone=scores.score(scores.dhrystone, own.dhrystone_time),
                bound_to=own.sim_pkg_id,
            )
            options = ClientOptions(
                nodes.client_name(), profile, iterations=own.iterations or None, away=manners.excuse()
            )
            supervisor = service.nodes.client(
                broker.endpoint,
                own.slots,
                options,
                capability,
                place,
                may_install=own.install_requirements,
                is_guest=not manners.is_dedicated,
            )
            log.info(
                "a2client %s is joining %s to %s, with %d core(s), Whetstone %g and Dhrystone %g",
                *(options.name, broker, "be pushed to" if place else "pull", own.slots),
                *(profile.whetstone, profile.dhrystone),
            )
            began_at = time.monotonic()
            _serve(service, supervisor, manners)
            if supervisor.may_go:
                is_spent = supervisor.windows >= (options.iterations or math.inf)
                log.info(
                    "Leaving: %s", "it has run its Iterations" if is_spent else f"{own.sim_pkg_id} is over"
                )
            _hand_back(service, supervisor)
            log.info("%s", closing_statistics(supervisor, own.slots * (time.monotonic() - began_at)))


def _serve(service: serving.Service, supervisor: Supervisor, manners: Manners) -> None:
    pruner, told = pruning.Pruner(supervisor.options.profile.disk_bytes), None

    def look_round() -> bool:
        nonlocal told
        supervisor.away = manners.excuse()
        if told != (told := supervisor.away):
            log.info("%s", f"Away, since {told}" if told else "Back at work")
        if supervisor.is_idle:
            pruner.prune_if_due()
        return supervisor.may_go

    service.wait(look_round)


def _hand_back(service: serving.Service, supervisor: Supervisor) -> None:
    supervisor.is_leaving, began_at = True, time.monotonic()
    patience = FAREWELL_SECONDS if supervisor.is_idle else HAND_BACK_SECONDS
    if not supervisor.is_idle:
        log.info("Handing its units back; Ctrl-C again leaves at once")
    service.wait(lambda: supervisor.may_go or time.monotonic() - began_at > patience)


def closing_statistics(supervisor: Supervisor, core_seconds: float) -> str:
    totals = sum(supervisor.credits.values(), Totals())
    seconds = {name: float(supervisor.seconds[name]) for name in ACTIVITIES}
    seconds["idle"] = max(core_seconds - sum(seconds.values()), 0.0)
    split = (f"{name} {value:.2f} ({value / sum(seconds.values()):.0%})" for name, value in seconds.items())
    return (
        "Closing statistics\n"
        f"  Iterations: {supervisor.windows}/{supervisor.options.iterations or 0}\n"
        f"  Total events processed: {totals.events}\n"
        f"  Total state exported: {totals.state_bytes} bytes\n"
        f"  Total messages exported: {totals.messages}\n"
        f"  Time in core-seconds: {', '.join(split)}"
    )


if __name__ == "__main__":
    a2client(prog_name="a2client")
