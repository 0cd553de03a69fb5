"""The batch scheduler: its policies, its Python API and its LP."""

import dataclasses
import math
import pickle
import random
import zipfile

import numpy as np
import pytest
import sites
from batch_cases import (
    CASES,
    NODES,
    POLICIES,
    SHARED,
    feed,
    first_slot,
    read_case,
    reference,
    rows_of,
    shadow,
    workload,
)
from models import answer, rows, single
from processes import ROOT

import aurora
from aurora import batch
from aurora.batch import Scheduler, checkpoints

KTH = SHARED / "KTH-SP2-1996-2.1-cln.swf"


def scheduled(jobs, *policy):
    scheduler = Scheduler(NODES, *policy)
    scheduler.append_jobs(jobs)
    scheduler.finish()
    return rows_of(scheduler)


@pytest.mark.parametrize("name", CASES)
def test_a_shared_case_whole_and_streamed(name):
    path, given, expected = read_case(name)
    trace = batch.read_trace(path, given["run_time_mode"])
    whole, submitted, streamed = (
        Scheduler(given["total_nodes"], given["backfill_policy"], given["priority_policy"]) for _ in range(3)
    )
    whole.initialize_trace(path, run_time=given["run_time_mode"])
    whole.run()
    for index in range(submitted.initialize_trace(trace)):
        submitted.run_until_exclusive(trace.submit[index])
        submitted.submit_job(index)
    submitted.finish()
    feed(
        streamed, list(zip(trace.submit, trace.nodes, trace.limit, trace.run, strict=True)), random.Random(0)
    )
    assert rows_of(whole) == rows_of(submitted) == rows_of(streamed) == expected


@pytest.mark.parametrize("policy", POLICIES, ids="-".join)
def test_a_policy_does_what_the_manual_says_however_it_is_paced(policy):
    for seed in range(12):
        jobs, streamed = workload(seed, 40), Scheduler(NODES, *policy)
        feed(streamed, jobs, random.Random(seed))
        assert scheduled(jobs, *policy) == rows_of(streamed) == reference(jobs, *policy), seed


@pytest.mark.parametrize("priority", ["fcfs", "sjf", "ljf"])
def test_easy_never_delays_the_head_jobs_reservation(priority):
    overtaken, sign = 0, {"fcfs": 0, "sjf": 1, "ljf": -1}[priority]
    for seed in range(40):
        jobs = workload(seed)
        starts = {index: start for index, start, _ in scheduled(jobs, "easy", priority)}
        queue = sorted(starts, key=lambda i: (jobs[i].submit, sign * jobs[i].limit, i))
        for place, head in enumerate(queue):
            since = max([jobs[head].submit, *(starts[i] for i in queue[:place])])
            # What was running as it became the head, before anything was backfilled past it.
            running = [
                i
                for i in starts
                if since < starts[i] + jobs[i].run and (starts[i] < since or i in queue[:place])
            ]
            if starts[head] > since:
                assert starts[head] <= shadow(jobs, starts, running, since, jobs[head].nodes)[0], seed
                overtaken += any(since <= starts[i] < starts[head] for i in queue[place + 1 :])
    assert overtaken > 100


def test_conservative_delays_nobodys_reservation():
    overtaken = 0
    for seed in range(40):
        jobs = [job._replace(run=job.limit) for job in workload(seed) if job.nodes <= NODES]
        whole, bookings = scheduled(jobs, "conservative"), []
        for job, (_, start, end) in zip(jobs, whole, strict=True):
            # So no later job has any effect on it.
            assert start == first_slot(job, job.submit, bookings), seed
            overtaken += any(start < begin for begin, _, _ in bookings)
            bookings.append((start, end, job.nodes))

        scheduler, promises = Scheduler(NODES, "conservative"), {}
        for job in (job for job in workload(seed) if job.nodes <= NODES):
            index = scheduler.append_job(*job)
            scheduler.advance_to(job.submit)
            promises[index] = float(scheduler.machine.jobs[index]["start"])
        scheduler.finish()
        assert all(start <= promises[index] for index, start, _ in rows_of(scheduler)), seed
    assert overtaken > 100


def test_a_replay_keeps_to_the_record_whatever_its_order():
    jobs = [job for job in workload(4, 300) if job.nodes <= NODES]
    trace = batch.Trace(*np.array(jobs).T, None, [], [])
    begin = trace.submit + np.random.default_rng(0).choice([0, 1, 5, 200], len(jobs))
    scheduler = Scheduler(NODES)
    scheduler.initialize_trace(dataclasses.replace(trace, begin=begin))
    for index, job in enumerate(jobs):
        scheduler.submit_job(index)
        scheduler.advance_to(job.submit)
        assert scheduler.statistics().jobs_waiting == (begin[: index + 1] > job.submit).sum()
    scheduler.finish()
    assert scheduler.schedule().start.tolist() == begin.tolist()


def busy():
    """At time 5, six of ten nodes are held until 100 at the latest, and two until 50."""
    scheduler = Scheduler(10, "easy-strict")
    scheduler.append_jobs([(0, 6, 100, 80), (0, 2, 50), (1, 8, 30), (2, 3, 200), (3, 11, 5), (90, 1, 10)])
    scheduler.advance_to(5)
    return scheduler


def test_questions_about_a_busy_machine():
    scheduler = busy()
    now = scheduler.statistics()
    assert (now.jobs_submitted, now.jobs_running, now.jobs_waiting, now.nodes_available) == (5, 2, 2, 2)
    assert (now.resource_area, now.utilization, now.makespan) == (580, 580 / 800, 0)
    assert (scheduler.shadow_time(), scheduler.releases()) == (100, [(50, 2), (100, 6)])
    assert [each[1:] for each in scheduler.job_statuses([0, 2, 3, 4])] == [
        ("running", 0, 80),
        ("pending", 100, None),
        ("pending", 130, None),
        ("rejected", None, None),
    ]
    assert scheduler.prediction_horizon(0.5) == (8 * 30 + 3 * 200) / 5
    end = scheduler.finish()
    assert (end.makespan, end.avg_wait_time, end.current_time) == (310, (79 + 108) / 5, 310)
    assert end.avg_bounded_slowdown == pytest.approx((3 + 109 / 30 + 308 / 200) / 5)


def test_the_exclusive_clock_stays_at_the_last_instant():
    scheduler = busy()
    scheduler.run_until_exclusive(80)
    assert (scheduler.now, scheduler.statistics().jobs_completed) == (50, 1)
    scheduler.advance_to(80)
    assert scheduler.statistics().jobs_completed == 2


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda s: s.append_job(4, 1, 10), "submit_time < current_time"),
        (lambda s: s.append_job(89, 1, 10), "non-decreasing"),
        (lambda s: s.append_jobs([(90, 1, 10), (91, 1, 2.5)]), "limit_time must be.*job 1 of"),
        (lambda s: s.append_job(90, 1, 10, 0), "actual_run_time must be"),
        (lambda s: s.append_job(math.nan, 1, 10), "submit_time must be"),
        (lambda s: s.append_job(90, 0, 10), "num_nodes must be"),
        (lambda s: s.advance_to(4), "Cannot advance backwards"),
        (lambda s: s.job_statuses([6]), "No appended job"),
        (lambda s: s.submit_job(5, 95), "has its submit_time already"),
    ],
)
def test_a_refused_call_changes_nothing(call, words):
    with pytest.raises(ValueError, match=words):
        call(scheduler := busy())
    assert scheduler.finish() == busy().finish()


@pytest.mark.parametrize("policy", POLICIES, ids="-".join)
def test_a_checkpoint_resumes_even_after_arrivals_that_were_split(policy):
    rng, scheduler, jobs = random.Random(1), Scheduler(NODES, *policy), workload(3)
    for job in jobs[:40]:
        scheduler.append_job(*job)
        rng.choice([scheduler.advance_to, scheduler.run_until_exclusive, bool])(job.submit)
    twin, _ = checkpoints.load(checkpoints.save(scheduler, None), scheduler)
    assert twin.statistics() == scheduler.statistics()
    for each in (scheduler, twin):
        each.append_jobs(jobs[40:])
        each.finish()
    assert rows_of(twin) == rows_of(scheduler)


@pytest.mark.parametrize("policy", POLICIES, ids="-".join)
def test_earlier_questions_change_no_answer(policy):
    def answers(scheduler, indexes):
        has_horizon = policy in (("easy", "fcfs"), ("easy-strict", "fcfs"))
        horizon = has_horizon and scheduler.prediction_horizon()
        return scheduler.statistics(), scheduler.shadow_time(), scheduler.job_statuses(indexes), horizon

    rng, asked = random.Random(2), Scheduler(NODES, *policy)
    for job in workload(5, 150):
        index = asked.append_job(job.submit // 60, *job[1:])
        if rng.random() < 0.2:
            asked.advance_to(job.submit // 60)
        indexes = [index, rng.choice([index, rng.randint(0, index)])]
        unasked, _ = checkpoints.load(checkpoints.save(asked, None), asked)
        assert answers(asked, indexes) == answers(unasked, indexes)


@pytest.mark.parametrize("backfill", ["easy", "conservative", "none"])
def test_a_job_that_comes_late_at_an_instant_takes_its_place_in_the_queue(backfill):
    scheduler = Scheduler(1, backfill, "sjf")
    for count, limit in enumerate([50, 30, 10, 40, 20]):
        scheduler.append_job(0, 1, limit, 1)
        assert scheduler.statistics().jobs_waiting == max(count, 1)
        scheduler.advance_to(0)
    assert [each.start for each in scheduler.job_statuses(range(5))] == [0, 80, 50, 110, 60]
    assert scheduler.finish().jobs_completed == 5


def test_a_damaged_checkpoint_is_refused_or_runs():
    rng, data, refused = random.Random(0), checkpoints.save(busy(), None), 0
    for _ in range(1500):
        damaged = bytearray(data)
        damaged[rng.randrange(len(data))] = rng.randrange(256)
        try:
            checkpoints.load(bytes(damaged), busy())[0].finish()
        except ValueError:
            refused += 1
    assert refused > 500


@pytest.mark.parametrize("policy", POLICIES, ids="-".join)
def test_the_lp_makes_the_same_schedule(policy):
    jobs = [job._replace(submit=job.submit * 3) for job in workload(7, 900)]
    session = aurora.Session(single(batch.Cluster, nodes=NODES, backfill=policy[0], priority=policy[1]))
    session.inject_many(0, [job.submit for job in jobs], [batch.Job(*job[1:]) for job in jobs])
    ran = sorted((job, start, end) for end, _, job, _, _, _, start in rows(session.finish(), "Ran"))
    assert ran == scheduled(jobs, *policy)


def test_schedulers_that_release_0_2_pickled_carry_on():
    """Each has jobs waiting, and late ones for its instant. The starts are as that release went on."""
    with zipfile.ZipFile(ROOT / "tests" / "stored" / "schedulers-0.2.zip") as stored:
        pickles = [stored.read(name) for name in stored.namelist()]
    assert len(pickles) == 2 * len(POLICIES)
    for scheduler, rest, expected in map(pickle.loads, pickles):
        scheduler = pickle.loads(pickle.dumps(scheduler))
        for job in rest:
            scheduler.append_job(*job)
        scheduler.finish()
        assert scheduler.schedule().start.tolist() == expected


class Resubmitting(batch.Cluster):
    def finished(self, ran):
        super().finished(ran)
        self.on_job(batch.Job(1, 10, 10, ran.tag))


def test_an_lp_may_submit_jobs_as_others_end():
    session = aurora.Session(single(Resubmitting, nodes=7), until=1005)
    session.inject_many(0, 0, [batch.Job(1, 10, 10, tag) for tag in range(7)])
    ran = [(end, job, tag) for end, _, job, tag, *_ in rows(session.finish(), "Ran")]
    assert ran == [(10 + job // 7 * 10, job, job % 7) for job in range(700)]


def test_sites_that_forward_jobs_wait_less_and_give_one_answer():
    def run(long_queue, **options):
        return aurora.run(sites.build(sites=4, nodes=32, long_queue=long_queue), 600_000, **options)

    together, alone = run(5, workers=0), run(10**6, workers=0)
    assert together.summary["forwarded"].total > 0 == alone.summary["forwarded"].total
    assert together.summary["wait"].mean < alone.summary["wait"].mean
    assert answer(run(5, workers=2, sync="optimistic")) == answer(together)


@pytest.mark.skipif(not KTH.exists(), reason="the log is not beside this checkout")
def test_the_kth_log_runs_under_every_policy():
    trace, ends = batch.read_trace(KTH), {}
    for policy in POLICIES:
        scheduler = Scheduler(trace.machine_nodes, *policy)
        scheduler.initialize_trace(trace)
        ends[policy] = scheduler.run()
        assert ends[policy].jobs_completed == len(trace) == 28_476 - 9
    assert ends["easy", "fcfs"].avg_bounded_slowdown == pytest.approx(92.6, rel=0.01)
