"""A scheduler is pickled as part of a Cluster's state. This reads those that release 0.2.0 stored."""

from typing import Any

import numpy as np

from aurora.batch.machine import Machine
from aurora.batch.records import COMING, WAITING


def migrate(scheduler: dict[str, Any]) -> None:
    old = vars(scheduler["machine"])
    machine = Machine(old["nodes"], old["_backfill"], old["_priority"])
    vars(machine).update({name: old[name] for name in vars(machine) if name in old and name != "_state"})
    state, jobs = machine.state, machine.jobs
    for name in old["_state"].dtype.names:
        state[name] = old["_state"][name][0]

    # Jobs that the policy has yet to see are enqueued again, in their turns.
    queue = old["_queue"][: state["queued"]].copy()
    is_coming = jobs["state"][queue] == COMING
    seen, coming = queue[~is_coming], queue[is_coming]
    old["_queue"][: len(seen)], turns = seen, jobs["turn"][coming]
    state["queued"] = state["ordered"] = state["arrived"] = state["fresh"] = len(seen)
    state["head"] = np.append(jobs["state"][seen] == WAITING, True).argmax()
    state["submitted"] = old["submitted"] - len(coming)
    state["latest_submit"] = scheduler.pop("latest_submit")
    machine.enqueue(coming)
    machine.jobs["turn"][coming] = turns
    del scheduler["_is_last_needed"]
    scheduler.update(machine=machine, _last_forecast=None)
