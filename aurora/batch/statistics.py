"""A scheduler's statistics so far."""

from dataclasses import dataclass

from aurora.batch.machine import Machine


@dataclass(frozen=True)
class Statistics:
    """Means are over the completed jobs, and are 0 if there is none."""

    jobs_submitted: int
    jobs_started: int
    jobs_completed: int
    jobs_running: int
    jobs_waiting: int
    current_time: float
    total_nodes: int
    nodes_in_use: int
    nodes_available: int
    # Node-seconds of the started jobs, and their share of the machine from time 0 to the latest end.
    resource_area: float
    utilization: float
    # The latest end of a completed job.
    makespan: float
    avg_wait_time: float
    avg_run_time: float
    avg_turnaround_time: float
    avg_bounded_slowdown: float
    # Counted from the first submit, as traces with calendar times need.
    utilization_from_first_submit: float
    makespan_from_first_submit: float


def statistics_of(machine: Machine) -> Statistics:
    record = machine.state
    state = dict(zip(record.dtype.names, record.item(), strict=True))
    done, running, first, area = state["done"], state["running"], state["first_submit"], state["area"]
    wait, run, slowdown = (state[name] / max(done, 1) for name in ("waits", "runs", "slowdowns"))

    def utilization(since: float) -> float:
        return area / (machine.nodes * (state["latest_end"] - since)) if state["latest_end"] > since else 0.0

    return Statistics(
        jobs_submitted=state["submitted"],
        jobs_started=done + running,
        jobs_completed=done,
        jobs_running=running,
        jobs_waiting=state["waiting"] + state["late"],
        current_time=state["now"],
        total_nodes=machine.nodes,
        nodes_in_use=machine.nodes - state["free"],
        nodes_available=state["free"],
        resource_area=area,
        utilization=utilization(0.0),
        makespan=state["makespan"],
        avg_wait_time=wait,
        avg_run_time=run,
        avg_turnaround_time=wait + run,
        avg_bounded_slowdown=slowdown,
        utilization_from_first_submit=utilization(first),
        makespan_from_first_submit=max(state["makespan"] - first, 0.0),
    )
