"""The commands `aurora batch`, `aurora feed` and `a2stream`. They import Numba and gRPC only when run."""

import contextlib
import math
import sys
from pathlib import Path
from time import sleep
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from aurora.cli import serving
from aurora.cli.serving import LogOption
from aurora.cli.terminal import GridOption, application, command
from aurora.grid.connection import printable
from aurora.host import access
from aurora.protocol.core import log
from aurora.sessions.lockstep import FeederLost, Lockstep

if TYPE_CHECKING:
    from aurora.batch.traces import Trace

a2stream = application()

Nodes = Annotated[
    int | None, typer.Option(min=1, help="The machine's size. Default: what an SWF header says.")
]
Backfill = Annotated[
    str | None,
    typer.Option(help="easy (the default), conservative, easy-strict, conservative-strict or none."),
]
Priority = Annotated[str | None, typer.Option(help="fcfs (the default), sjf or ljf.")]
RunTime = Annotated[str | None, typer.Option(help="actual or limit. Default: actual, if the trace has them.")]
Timezone = Annotated[str | None, typer.Option(help="Of calendar times with no offset. Default: UTC.")]
Json = Annotated[bool, typer.Option("--json", help="Print the statistics as JSON, a line for each trace.")]
TokenFile = Annotated[Path | None, typer.Option(help="A file with the server's token.")]

LABELS = {
    "jobs_completed": "Jobs completed",
    "avg_wait_time": "Mean wait, s",
    "avg_run_time": "Mean run time, s",
    "avg_turnaround_time": "Mean turnaround, s",
    "avg_bounded_slowdown": "Mean bounded slowdown",
    "makespan": "Makespan from time 0, s",
    "makespan_from_first_submit": "  from the first submit, s",
    "utilization": "Utilisation from time 0",
    "utilization_from_first_submit": "  from the first submit",
}


def _read(path: Path, nodes: int | None, *options: Any) -> tuple["Trace", int]:
    from aurora.batch.traces import read_trace

    trace = read_trace(path, *options)
    if not (nodes := nodes or trace.machine_nodes):
        raise ValueError(f"{path} does not say how large its machine is; give --nodes")
    if trace.skipped:
        print(printable(f"{path}: {trace.describe_skipped()}"), file=sys.stderr)
    if wide := int((trace.nodes > nodes).sum()):
        print(
            printable(f"{path}: {wide:,} job(s) need more than {nodes:,} nodes, and are rejected"),
            file=sys.stderr,
        )
    return trace, nodes


def _show(heading: str, statistics: dict[str, Any], is_json: bool) -> None:
    if is_json:
        return print(msgspec.json.encode(statistics).decode())
    print(printable(heading))
    for name, label in LABELS.items():
        figure = (
            f"{statistics[name]:.2%}"
            if "utilization" in name
            else f"{statistics[name]:,.2f}".removesuffix(".00")
        )
        print(f"  {label:28}{figure:>18}")
    return None


def batch(
    trace: Annotated[Path, typer.Argument(help="Jobs, as CSV or .swf; either may be gzipped.")],
    nodes: Nodes = None,
    backfill: Backfill = None,
    priority: Priority = None,
    run_time: RunTime = None,
    timezone: Timezone = None,
    out: Annotated[Path | None, typer.Option(help="A CSV file for each job's start and end.")] = None,
    plot: Annotated[
        Path | None, typer.Option(help="A picture of utilisation and a Gantt chart, as in jobs.png.")
    ] = None,
    json: Json = False,
) -> None:
    """Schedule a trace of batch jobs. Without a policy, one with begin_time and end_time is replayed."""
    with command():
        from aurora.batch import Scheduler, reports

        for path in filter(None, (out, plot)):
            if path.exists() and path.samefile(trace):
                raise ValueError(f"{path} is the trace itself; choose another name")
        jobs, nodes = _read(trace, nodes, run_time, timezone, not (backfill or priority or run_time))
        scheduler = Scheduler(nodes, backfill or "easy", priority or "fcfs")
        scheduler.initialize_trace(jobs)
        way = f"{scheduler.backfill}, {scheduler.priority}, {jobs.run_time} run times"
        _show(
            f"{trace} on {nodes:,} nodes: {'as recorded' if scheduler.is_replay else way}",
            vars(scheduler.run()),
            json,
        )
        if scheduler.is_replay and (peak := reports.usage(scheduler.schedule())[1].max(initial=0)) > nodes:
            print(
                f"The record has {peak:,} nodes in use at once, which is more than {nodes:,}", file=sys.stderr
            )
        if out:
            reports.write_jobs(out, scheduler.schedule(), jobs)
        if plot:
            reports.plot(scheduler.schedule(), nodes).savefig(plot, dpi=150)


def feed(
    address: Annotated[str, typer.Argument(metavar="HOST:PORT")],
    traces: Annotated[
        list[Path], typer.Argument(metavar="TRACE...", help="Each gets a simulation of its own.")
    ],
    nodes: Nodes = None,
    backfill: Backfill = None,
    priority: Priority = None,
    run_time: RunTime = None,
    timezone: Timezone = None,
    group: Annotated[
        str | None, typer.Option(help="Keep in lockstep with other feeders that give this name.")
    ] = None,
    feeder: Annotated[int | None, typer.Option(help="This one's index in the group, from 0.")] = None,
    feeders: Annotated[int | None, typer.Option(help="How many the group has.")] = None,
    grid: GridOption = None,
    ca: Annotated[Path | None, typer.Option(help="Use TLS, and trust this certificate.")] = None,
    token_file: TokenFile = None,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Print each round of lockstep.")] = False,
    json: Json = False,
) -> None:
    """Feed traces to a2stream, in lockstep if there are several or --group is given."""
    with command(), contextlib.ExitStack() as stack:
        from aurora.stream.client import Stream
        from aurora.stream.feeding import Feed, in_lockstep
        from aurora.stream.schema import WIRE_BACKFILLS

        if len({group is None, feeder is None, feeders is None}) > 1 or (grid and group is None):
            raise ValueError("--group, --feeder and --feeders go together, and --grid needs them")
        on_the_wire = next((wire for wire, name in WIRE_BACKFILLS.items() if name == backfill), backfill)
        policies = {"backfill_policy": on_the_wire, "priority_policy": priority}
        feeds = []
        for trace, size in [_read(path, nodes, run_time, timezone, False) for path in traces]:
            stream = stack.enter_context(contextlib.closing(Stream(address, ca, token_file)))
            stream.call("init", total_nodes=size, session_name="feed", **policies)
            feeds.append(Feed(stream, trace))
        others = (
            None if group is None else stack.enter_context(Lockstep(group, feeder or 0, feeders or 0, grid))
        )

        def agree(time: float) -> float:
            try:
                return others.earliest(time) if others else time
            except FeederLost as loss:
                print(printable(f"Going on, though {loss}"), file=sys.stderr)
                return agree(time)

        for time, counts in in_lockstep(feeds, agree) if others or len(feeds) > 1 else ():
            if verbose:
                print(f"At {time:.15g}, jobs appended:", *counts, flush=True)
        for path, each in zip(traces, feeds, strict=True):
            each.append_up_to(math.inf)
            ending = each.stream.call("finish_simulation")
            statistics = {
                field.name: getattr(ending.statistics, field.name)
                for field in ending.statistics.DESCRIPTOR.fields
            }
            _show(f"{path}: session {ending.session_id}", statistics, json)


@a2stream.command(epilog=a2stream.info.epilog)
def stream(
    address: Annotated[str, typer.Argument(metavar="[HOST:PORT]")] = "127.0.0.1:50051",
    folder: Annotated[
        Path | None, typer.Option(help="Where traces are read and results written. Default: nowhere.")
    ] = None,
    cert: Annotated[Path | None, typer.Option(help="For TLS: the server's certificate, as PEM.")] = None,
    key: Annotated[Path | None, typer.Option(help="Its private key.")] = None,
    token_file: Annotated[
        Path | None, typer.Option(help="The token that callers must show. Made if missing.")
    ] = None,
    max_sessions: Annotated[int, typer.Option(min=1, max=10_000, help="Streams at one time.")] = 64,
    max_jobs: Annotated[int, typer.Option(min=1, help="Jobs in one session.")] = 5_000_000,
    proto: Annotated[bool, typer.Option("--proto", help="Print the .proto for clients, and exit.")] = False,
    log_file: LogOption = None,
) -> None:
    """Serve the batch scheduler over gRPC, with one simulation for each stream."""
    with command():
        from aurora.stream import schema, server
        from aurora.stream.folder import Folder

        if proto:
            return print(schema.PROTO.read_text("utf-8"), end="")
        if (cert is None) != (key is None):
            raise ValueError("--cert and --key go together")
        tls = (key.read_bytes(), cert.read_bytes()) if cert and key else None
        credential = access.credential(token_file, may_make=True) if token_file else None
        settings = server.Settings(Folder(folder), max_sessions, max_jobs, tls, credential)
        serving.open_log(log_file, is_shown=True)
        with contextlib.suppress(KeyboardInterrupt), server.serving(address, settings) as bound:
            log.info("a2stream is listening on %s", bound)
            while True:
                sleep(1.0)
    return None
