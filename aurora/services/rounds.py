"""The rounds of one epoch of a run: when every lease has posted, what each does next."""

import math

from aurora.protocol.horizons import Horizons
from aurora.protocol.messages import Exchange, Open, Pace, Step, Window
from aurora.protocol.runs import HOLD, INSTANT_END, NEVER, Failure, Gamble, Moment
from aurora.services.optimism import Optimism
from aurora.services.overlap import Overlap
from aurora.services.prompter import Prompter

# This share of an optimistic window's new ground is run during the exchange.
VENTURE_OVERLAP = 0.25


def end_time(stop: float, until: float, reached: float) -> float:
    return next(time for time in (stop, until, reached) if time < math.inf)


class Rounds:
    def __init__(self, plan: Open) -> None:
        self.plan = plan
        self.pace = Pace()
        self.prompter = plan.bookmark and Prompter(plan.bookmark)
        self.cuts_wanted = 0
        # Whether the next cut is the epoch's last.
        self.is_ending = False
        self._cuts = 0
        self._barrier = plan.barrier
        self._began_at = 0.0
        # The lease with the earliest event, and how much of its window each was to leave for the exchange.
        self._first, self._span = 0, 0.0
        self._overlap = Overlap()
        self.pace.loads = [(0, 0.0)] * plan.leases
        # How far the leases may go by themselves.
        self._huddle_end: Moment | None = None
        self._gvt: Moment = (-math.inf, 0)
        self._optimism = Optimism(plan.sync if plan.leases > 1 else "conservative", plan.lookahead)
        self._horizons = Horizons(plan.leases, plan.lookahead, plan.links)

    @property
    def is_idle(self) -> bool:
        """Whether it is a session that another round would do nothing for."""
        return bool(self.prompter and self.prompter.is_idle) and not self._wants_cut

    @property
    def _wants_cut(self) -> bool:
        return self.is_ending or self._cuts < self.cuts_wanted

    def close_round(self, posts: list[Exchange], now: float) -> list[Window]:
        nexts = [post.next for post in posts]
        inputs: list[dict[int, memoryview]] = [{} for _ in posts]
        for sender, post in enumerate(posts):
            for receiver, (earliest, block) in post.outputs.items():
                inputs[receiver][sender] = block
                if posts[receiver].failure is None:
                    nexts[receiver] = min(nexts[receiver], earliest)
        self._measure(posts, now)
        self._huddle_end = None
        if any(post.has_more for post in posts):
            step, limits = Step.GATHER, [NEVER] * len(posts)
        else:
            self._optimism.learn(self.pace, posts, min(nexts)[0], now)
            step, limits = self._decide(posts, nexts)
            # A lease that is told to retreat may still be running the end of its last window.
            if step is not Step.RETREAT:
                self.pace.venture = max(limits)[0] if step is Step.SPECULATE else None
        injections, bookmark = self.prompter.take() if self.prompter else ([], None)
        return [
            Window(step, limit, blocks, self._gvt, self._span, injections, bookmark, self._huddle_end)
            for limit, blocks in zip(limits, inputs, strict=True)
        ]

    def report(self, absent: int | None) -> Pace:
        pace = self.pace
        pace.absent, pace.earliest, pace.gvt = absent, self._first, self._gvt[0]
        if self.prompter:
            pace.bookmark, pace.next_cue = self.prompter.bookmark, self.prompter.next_cue
        return pace

    def _measure(self, posts: list[Exchange], now: float) -> None:
        pace, seconds = self.pace, [post.compute_seconds for post in posts]
        if pace.rounds:
            pace.seconds += now - self._began_at
            pace.compute_seconds += sum(seconds)
            pace.slowest_seconds += max(seconds)
            pace.loads = [
                (post.events, load[1] + post.compute_seconds)
                for post, load in zip(posts, pace.loads, strict=True)
            ]
        self._began_at = now
        pace.rounds, pace.laps = pace.rounds + 1, pace.laps + posts[0].laps
        pace.time = max([post.reached for post in posts])
        pace.events = sum([post.events for post in posts])
        if any(post.gamble.executed for post in posts):
            counts = [(post.gamble.executed, post.gamble.undone, post.gamble.cascades) for post in posts]
            executed, undone, cascades = (min(sum(each), 2**52) for each in zip(*counts, strict=True))
            pace.gamble = Gamble(executed, undone, cascades)

    def _decide(self, posts: list[Exchange], nexts: list[Moment]) -> tuple[Step, list[Moment]]:
        earliest, reached, until = min(nexts), self.pace.time, self.plan.until
        stop, goal = min([post.stop for post in posts]), NEVER
        if bookmark := self.prompter and self.prompter.bookmark:
            stop, goal = min(stop, bookmark.stop), bookmark.goal
            until = min(until, goal[0]) if bookmark.is_last else until
        self.is_ending |= any(post.is_leaving for post in posts)
        failure = min(
            [post.failure for post in posts if post.failure], key=lambda each: each.order, default=None
        )
        end = min(goal, (until, 0), (stop, INSTANT_END), _end_after(failure))
        self._gvt, self._first = min(earliest, end), nexts.index(earliest)
        is_ahead = any(post.gamble.is_ahead and not post.failure for post in posts)
        # Leases may have run on since they posted, so nothing can be settled by what they said.
        is_moving, self._span = self._span > 0, 0.0

        # A stop or an error is final only when no lease can still find an earlier one.
        if earliest >= end:
            if is_ahead:
                return Step.RETREAT, [NEVER] * len(posts)
            if is_moving:
                return Step.RUN, [HOLD] * len(posts)
            if failure and failure.moment[0] <= stop:
                self.pace.failure = failure
            elif failure or reached > stop:
                self.pace.is_overshot = True
            elif self.prompter and not self.prompter.bookmark.is_last:
                # A cut goes first, so that it shows the goal as reached.
                self.prompter.reach(stop, goes_on=not self._wants_cut)
                return self._cut() if self._wants_cut else Step.RUN, [HOLD] * len(posts)
            else:
                return Step.FINISH, [(end_time(stop, until, reached), 0)] * len(posts)
            return Step.HALT, [NEVER] * len(posts)

        if earliest[0] > self._barrier:
            self._barrier = math.inf
        end, step = min(end, (self._barrier, INSTANT_END)), Step.RUN
        is_open = stop == math.inf and failure is None
        wants_cut = is_open and self._wants_cut
        # Near a stop or an error, it carries on as it is.
        if (self._optimism.is_on and not wants_cut) if is_open else is_ahead:
            venture = min((earliest[0] + self._optimism.window, INSTANT_END), end)
            ground = venture[0] - max(self.pace.venture or -math.inf, earliest[0])
            self._span = VENTURE_OVERLAP * ground if 0 < ground < math.inf else 0.0
            return Step.SPECULATE, [venture] * len(posts)
        if is_ahead:
            return Step.RETREAT, [NEVER] * len(posts)
        if wants_cut:
            # A cut with one lease ahead of another could hold events that a later stop must undo.
            if earliest[0] >= reached and not is_moving:
                step = self._cut()
            else:
                end = min(end, (reached, 0))
        limits = self._horizons.of(nexts, end, self.pace.rounds + self.pace.laps)
        if is_open and step is Step.RUN and min(limits) < end:
            if self.plan.may_huddle:
                self._huddle_end = end
            elif not wants_cut and len(posts) > 1:
                self._span = self._overlap.span(self.pace, earliest[0], self.plan.lookahead)
        return step, limits

    def _cut(self) -> Step:
        self._cuts += 1
        return Step.LAST_CUT if self.is_ending else Step.CUT


def _end_after(failure: Failure | None) -> Moment:
    if failure is None:
        return NEVER
    time, generation = failure.moment
    # An error in on_start comes before every event, and all of them are posted in the first round.
    return (time, generation + 1) if failure.stage else HOLD
