"""The command `aurora pool`."""

import contextlib
import importlib.util
import logging
import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from aurora import folders, pool
from aurora.cli.terminal import ConfigOption, GridOption, broker_of, command
from aurora.host import access
from aurora.protocol.messages import Role


class System(StrEnum):
    SLURM = "slurm"
    HTCONDOR = "htcondor"
    PBS = "pbs"


def _options(system: System, disk: str | None, directives: list[str], **given: str | None) -> dict[str, Any]:
    """What differs between the systems."""
    chosen = {name: value for name, value in given.items() if value is not None}
    if system is not System.HTCONDOR:
        if disk:
            raise ValueError("--disk is only for HTCondor")
        return chosen | {"job_extra_directives": directives}
    for name in chosen:
        raise ValueError(f"--{name} is not for HTCondor; give a --directive, as in '+MaxRuntime = 3600'")
    if not all("=" in directive for directive in directives):
        raise ValueError("for HTCondor, a --directive is NAME = VALUE")
    pairs = (map(str.strip, directive.split("=", 1)) for directive in directives)
    return {"disk": disk or "2GB", "job_extra_directives": dict(map(tuple, pairs))}  # type: ignore[arg-type]


async def _submit(cluster: Any, jobs: int) -> None:
    """On its own, scale() would only log a refusal, as a traceback."""
    logging.getLogger("tornado.application").setLevel(logging.CRITICAL)
    cluster.scale(jobs=jobs)
    try:
        await cluster
    except (RuntimeError, OSError, ValueError) as error:
        # Dask cannot close a cluster that has jobs which are still to start.
        for job in cluster.workers.values():
            job.status = job.status.failed
        raise OSError(f"the jobs could not be submitted: {error}".strip()) from None


def start_pool(
    system: Annotated[System, typer.Argument(case_sensitive=False)],
    jobs: Annotated[
        int, typer.Option(min=1, help="How many jobs to submit, each of which is one client.")
    ] = 1,
    cores: Annotated[int, typer.Option(min=1, help="For each job.")] = 1,
    memory: Annotated[str, typer.Option(help="For each job.")] = "2GB",
    disk: Annotated[str | None, typer.Option(help="For each job, on HTCondor. Default: 2GB.")] = None,
    walltime: Annotated[str | None, typer.Option(help="As HH:MM:SS. Default: dask-jobqueue's.")] = None,
    queue: Annotated[str | None, typer.Option(help="Or partition.")] = None,
    account: Annotated[str | None, typer.Option(help="To be charged.")] = None,
    directive: Annotated[
        list[str] | None, typer.Option(help="A line for the job's header. May be repeated.")
    ] = None,
    host: Annotated[
        str | None, typer.Option(help="This machine, as jobs reach it. Default: as the broker does.")
    ] = None,
    folder: Annotated[
        Path | None, typer.Option(help="For jobs' logs and certificates; jobs must see it.")
    ] = None,
    grid: GridOption = None,
    config: ConfigOption = None,
) -> None:
    """Run clients as jobs of a batch system, until Ctrl-C. This machine needs a client's key."""
    with command():
        if not all(map(importlib.util.find_spec, ("dask_jobqueue", "cryptography"))):
            raise ModuleNotFoundError(
                "this needs Aurora's extra `pool`: pip install dask-jobqueue cryptography"
            )
        import dask_jobqueue
        import distributed

        options = _options(system, disk, directive or [], walltime=walltime, queue=queue, account=account)
        broker = broker_of(grid, config, Role.CLIENT)
        if access.resolve(str(broker))[1]:
            typer.echo(f"The grid is at {broker}, which only jobs on this machine can reach.", err=True)
        folder = (folder or folders.home() / "pool").absolute()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        address = host or broker.facing_address()
        kind = {"slurm": "SLURMCluster", "htcondor": "HTCondorCluster", "pbs": "PBSCluster"}[system]
        cluster = getattr(dask_jobqueue, kind)(
            cores=cores,
            processes=1,
            memory=memory,
            job_name="aurora",
            log_directory=str(folder),
            # The client's key crosses these connections, and whoever could open one could run code.
            security=True,
            shared_temp_directory=str(folder),
            scheduler_options={"host": address, "dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
            **options,
        )
        with (
            cluster,
            distributed.Client(cluster) as client,
            pool.attach(client, broker),
            contextlib.suppress(KeyboardInterrupt),
        ):
            cluster.sync(_submit, cluster, jobs)
            print(f"Asked for {jobs:,} job(s), which log to {folder}. Ctrl-C ends them.", flush=True)
            running = 0
            while True:
                time.sleep(1.0)
                if running != (running := len(cluster.scheduler.workers)):
                    print(f"{running:,} of {jobs:,} running", flush=True)
