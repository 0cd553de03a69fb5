"""The master's side of a session: it turns feeders' calls into cues, and answers them.

Cues stay in the ledger until a cut has passed them, so a run that returns to its cut is fed again.
The run goes as far as the least of the feeders' goals, so their timing cannot change its course.
"""

import itertools
import math

from aurora.protocol.core import Caller, Sleep, Steps
from aurora.protocol.messages import (
    HEARTBEAT_SECONDS,
    MOST_CUE_BYTES,
    Fed,
    Feed,
    FeederAlive,
    Message,
    Ok,
    Refused,
)
from aurora.protocol.runs import Bookmark, Cue, Goal
from aurora.services.ledger import Feeder, Script
from aurora.services.presence import Presence
from aurora.services.run import Run

# With this much waiting for a cut, injections wait too.
BACKLOG_BYTES = 8 * MOST_CUE_BYTES
CUES_AT_ONCE = 1000
# After this long with no call, a session is shown as waiting, and then gives up its cores until the next.
IDLE_SECONDS, REST_SECONDS = 1.0, 30.0
ENDLESS: Goal = (math.inf, 0, 0)


class Feeding:
    def __init__(self, run: Run) -> None:
        self._run, self._term, self._core, entry = run, run.term, run.term.core, run.entry
        entry.script = self._script = entry.script or Script([Feeder() for _ in range(entry.package.feeders)])
        # A failover may leave cues that the entry does not count yet.
        self._cues = {n: cue for n, cue in run.term.ledger.cues(entry).items() if n < self._script.cues}
        self._backlog = sum(len(cue.events) for cue in self._cues.values())
        self._presence = Presence(entry.package.feeders, self._core.now)
        self._bookmark: Bookmark | None = None
        # By feeder: its call, and since when the latest copy of that has waited.
        self._calls: dict[int, tuple[Feed, Caller, float]] = {}
        self._called_at = self._began_at = self._core.now
        self._task = None if entry.outcome else run.term.spawn(self._serve())

    @property
    def is_resting(self) -> bool:
        is_quiet = self._core.now - self._called_at > REST_SECONDS
        return is_quiet and self._script.goal < ENDLESS and not self._run.entry.package.is_alone

    @property
    def is_deserted(self) -> bool:
        feeders = [feeder for feeder in self._script.feeders if feeder.life]
        return bool(feeders) and all(feeder.is_gone for feeder in feeders)

    @property
    def patience_seconds(self) -> float:
        """How soon the conductor should look again, since most calls are short."""
        return 0.0005 + (self._core.now - self._began_at) / 10

    def close(self) -> None:
        self._core.cancel(self._task)

    def handle(self, message: Feed | FeederAlive, caller: Caller) -> Message | None:
        script, name, number = self._script, self._run.entry.id, message.feeder
        if number >= len(script.feeders):
            return Refused(f"the session {name} has only {len(script.feeders)} feeders")
        feeder = script.feeders[number]
        if feeder.life not in ("", message.life):
            return Refused(
                f"the session {name} has had a feeder {number}; to start afresh, `aurora rm {name}`"
            )
        if feeder.is_gone:
            return Refused(f"the session {name} took feeder {number} for dead, and has gone on without it")
        self._presence.hear(number, self._core.now)
        if isinstance(message, FeederAlive):
            if message.is_leaving:
                feeder.life = message.life
                self._let_go(feeder)
            return Ok()
        if self._run.keeper.outcome:
            return self._answer(message)
        if self.is_resting:
            self._term.reshare()
        self._called_at = self._core.now
        if message.call > feeder.call and not (message.events and self._backlog > BACKLOG_BYTES):
            self._take(message, feeder)
        if message.call >= feeder.call:
            self._calls[number] = message, caller, self._core.now
        self._core.wake(self)
        self._core.wake(self._run)
        return None

    def _take(self, feed: Feed, feeder: Feeder) -> None:
        feeder.life, feeder.call, feeder.until = feed.life, feed.call, feed.until
        self._began_at = self._core.now
        feeder.goal = max(feeder.goal, feed.goal) if feed.until is None else ENDLESS
        if feed.events:
            self._add(Cue(events=feed.events))
        self._move_on()

    def _let_go(self, feeder: Feeder) -> None:
        feeder.is_gone, feeder.goal = True, ENDLESS
        self._move_on()

    def _add(self, cue: Cue) -> None:
        script = self._script
        self._term.ledger.save_cue(self._run.entry, script.cues, cue)
        self._cues[script.cues], script.cues = cue, script.cues + 1
        self._backlog += len(cue.events)

    def _move_on(self) -> None:
        script = self._script
        goal = min(feeder.goal for feeder in script.feeders)
        ends = [feeder.until for feeder in script.feeders if feeder.until is not None]
        if script.goal < goal and (goal < ENDLESS or ends):
            self._add(Cue(goal[:2]) if goal < ENDLESS else Cue((max(*ends, script.goal[0]), 0), is_last=True))
            script.goal, script.cues_to_goal = goal, script.cues
        self._run.keeper.save()

    def cues_from(self, first: int) -> dict[int, Cue]:
        cues, size = dict[int, Cue](), 0
        for number in range(
            first := max(first, self._cut().cues), min(self._script.cues, first + CUES_AT_ONCE)
        ):
            if size < MOST_CUE_BYTES and number in self._cues:
                cues[number] = self._cues[number]
                size += len(cues[number].events)
        return cues

    def hear(self, bookmark: Bookmark | None) -> None:
        """Where the epoch has got to, or None if it is over."""
        self._bookmark = bookmark
        self._core.wake(self)

    def _cut(self) -> Bookmark:
        cut = self._run.entry.cut
        return (cut and cut.bookmark) or Bookmark()

    def _is_at_goal(self, bookmark: Bookmark | None) -> bool:
        return bookmark is not None and bookmark.done >= self._script.cues_to_goal

    def _needs_cut(self, feed: Feed) -> bool:
        """What a feeder is shown must not be undone, and nor must a stop that it is told of."""
        return feed.wants_cut or (self._bookmark is not None and self._bookmark.stop < math.inf)

    def wants_cut(self, is_due: bool) -> bool:
        now, cut = self._bookmark, self._cut()
        if now is None or (now == cut and now.is_reached):
            return False
        is_awaited = self._is_at_goal(now) and any(
            self._needs_cut(feed) for feed, _, _ in self._calls.values()
        )
        is_clogged = self._backlog > BACKLOG_BYTES and now.cues == self._script.cues > cut.cues
        return is_due or is_clogged or (is_awaited and not self._is_at_goal(cut))

    def _is_done(self, feed: Feed) -> bool:
        script = self._script
        feeder = script.feeders[feed.feeder]
        if feed.call > feeder.call or script.goal < feeder.goal:
            return False
        if feed.events or feed.until is not None:
            return True
        if self._needs_cut(feed):
            return self._is_at_goal(self._cut()) and self._run.keeper.addresses() is not None
        return self._is_at_goal(self._bookmark)

    def _answer(self, feed: Feed) -> Fed:
        run, feeders, is_done = self._run, self._script.feeders, self._is_done(feed)
        absent = [str(number) for number, each in enumerate(feeders) if not (each.life or each.is_gone)]
        waiting_for = f"feeder {', '.join(absent):.200} to join" if absent else run.state()[1]
        lost = [number for number, each in enumerate(feeders) if each.is_gone and each.until is None]
        answer = Fed(
            is_done, waiting_for, lost, run.keeper.outcome is not None, run.progress()[1], self._cut().stop
        )
        if is_done and feed.wants_cut:
            answer.cut, answer.chunks = run.entry.cut, run.entry.chunks
            answer.shards = run.keeper.addresses() or []
        return answer

    def _serve(self) -> Steps[None]:
        run, script = self._run, self._script
        while True:
            now, is_over = self._core.now, run.keeper.outcome is not None
            for number, feeder in enumerate(script.feeders if len(script.feeders) > 1 else ()):
                if feeder.goal < ENDLESS and self._presence.is_dead(number, now, script.cues > 0):
                    self._let_go(feeder)
            is_caught_up = script.goal < ENDLESS and self._is_at_goal(self._bookmark)
            run.is_idle = is_caught_up and now - self._began_at > IDLE_SECONDS
            answers = []
            for number, (feed, caller, since) in list(self._calls.items()):
                if is_over or self._is_done(feed) or now - since > HEARTBEAT_SECONDS / 2:
                    answers.append((caller, self._answer(feed)))
                    del self._calls[number]
            passed = math.inf if is_over else self._cut().cues
            spent = list(itertools.takewhile(lambda number: number < passed, self._cues))  # noqa: B023
            if answers or spent:
                yield from self._term.settle()
            for caller, answer in answers:
                self._core.answer(caller, answer)
            for number in spent:
                self._backlog -= len(self._cues.pop(number).events)
                self._term.ledger.remove_cue(run.entry, number)
            if is_over:
                return
            if not (answers or spent):
                yield Sleep(HEARTBEAT_SECONDS / 2, self)
