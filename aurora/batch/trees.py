"""Treaps of jobs, by key and then index. Each call takes a root, and those that may change it return it."""

from typing import Any

from aurora.batch.records import NIL, compiled


@compiled
def is_before(jobs: Any, a: int, b: int) -> bool:
    return bool(jobs[a].key < jobs[b].key or (jobs[a].key == jobs[b].key and a < b))


@compiled
def _total_up(jobs: Any, at: int) -> None:
    job = jobs[at]
    job.least, job.total = job.limit, job.nodes
    for child in (job.left, job.right):
        if child != NIL:
            job.least = min(job.least, jobs[child].least)
            job.total += jobs[child].total


@compiled
def _replace(jobs: Any, root: int, old: int, new: int) -> int:
    parent = jobs[old].parent
    if new != NIL:
        jobs[new].parent = parent
    if parent == NIL:
        return new
    if jobs[parent].left == old:
        jobs[parent].left = new
    else:
        jobs[parent].right = new
    return root


@compiled
def _lift(jobs: Any, root: int, at: int) -> int:
    """Rotate it above its parent."""
    job, above = jobs[at], jobs[at].parent
    parent = jobs[above]
    root = _replace(jobs, root, above, at)
    if parent.left == at:
        inner = parent.left = job.right
        job.right = above
    else:
        inner = parent.right = job.left
        job.left = above
    parent.parent = at
    if inner != NIL:
        jobs[inner].parent = above
    job.least, job.total = parent.least, parent.total
    _total_up(jobs, above)
    return root


@compiled
def insert(jobs: Any, root: int, new: int) -> int:
    job, at = jobs[new], root
    job.left = job.right = job.parent = NIL
    job.least, job.total = job.limit, job.nodes
    if root == NIL:
        return new
    is_left = False
    while at != NIL:
        above, job.parent, is_left = jobs[at], at, is_before(jobs, new, at)
        above.least, above.total = min(above.least, job.limit), above.total + job.nodes
        at = above.left if is_left else above.right
    if is_left:
        jobs[job.parent].left = new
    else:
        jobs[job.parent].right = new
    while job.parent != NIL and job.weight > jobs[job.parent].weight:
        root = _lift(jobs, root, new)
    return root


@compiled
def remove(jobs: Any, root: int, old: int) -> int:
    job = jobs[old]
    while job.left != NIL and job.right != NIL:
        root = _lift(jobs, root, job.left if jobs[job.left].weight > jobs[job.right].weight else job.right)
    root, at = _replace(jobs, root, old, max(job.left, job.right)), job.parent
    while at != NIL:
        if jobs[at].least < job.limit:
            jobs[at].total -= job.nodes
        else:
            _total_up(jobs, at)
        at = jobs[at].parent
    return root


@compiled
def first(jobs: Any, at: int) -> int:
    while jobs[at].left != NIL:
        at = jobs[at].left
    return at


@compiled
def first_ending_by(jobs: Any, at: int, now: float, deadline: float) -> int:
    """The first that would reach its limit by then if it started now. There must be one."""
    while True:
        job = jobs[at]
        if job.left != NIL and now + jobs[job.left].least <= deadline:
            at = job.left
        elif now + job.limit <= deadline:
            return at
        else:
            at = job.right


@compiled
def key_reaching(jobs: Any, at: int, nodes: int) -> float:
    """The least key up to which the jobs have that many nodes. The whole tree must have them."""
    while True:
        job = jobs[at]
        before = jobs[job.left].total if job.left != NIL else 0
        if nodes <= before:
            at = job.left
        elif nodes <= before + job.nodes:
            return float(job.key)
        else:
            at, nodes = job.right, nodes - before - job.nodes


@compiled
def nodes_up_to(jobs: Any, at: int, key: float) -> int:
    nodes = 0
    while at != NIL:
        job = jobs[at]
        if job.key <= key:
            nodes += job.total - (jobs[job.right].total if job.right != NIL else 0)
        at = job.right if job.key <= key else job.left
    return nodes
