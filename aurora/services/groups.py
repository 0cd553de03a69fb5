"""Lockstep groups. Each feeder repeats the last agreement, so a new host needs nothing from the old one."""

import math

from aurora.protocol.core import Caller, Core
from aurora.protocol.messages import FEEDER_SECONDS, SILENCE_SECONDS, Agreed, Gather, Message, Ok, Refused
from aurora.services.presence import Presence

MOST_GROUPS = 1000
ENDINGS_KEPT = 10_000


class _Group:
    def __init__(self, size: int, now: float) -> None:
        self.size, self.presence, self.last = size, Presence(size, now), Agreed()
        self.heard_at = now
        self.lives: dict[int, str] = {}
        self.leavers: set[int] = set()
        self.posts: dict[int, tuple[float, Caller]] = {}

    def seat(self, news: Gather, now: float) -> Refused | None:
        feeder = news.feeder
        if news.feeders != self.size or feeder >= self.size:
            return Refused(f"the group {news.group} has {self.size} feeders", for_now=True)
        if self.lives.setdefault(feeder, news.life) != news.life:
            if self.last.round >= 0 or self.presence.silence(feeder, now) < SILENCE_SECONDS:
                return Refused(f"the group {news.group} already has a feeder {feeder}", for_now=True)
            self.lives[feeder] = news.life
            self.posts.pop(feeder, None)
        if news.last.round > self.last.round:
            self.last, self.posts = news.last, {}
        if feeder in self.last.gone:
            return Refused(
                f"the group {news.group} took feeder {feeder} for dead, and has gone on without it"
            )
        self.presence.hear(feeder, now)
        self.heard_at = now
        return None

    def agree(self, now: float) -> Agreed | None:
        last, gone = self.last, set[int]()
        for feeder in (each for each in range(self.size) if each not in self.posts):
            is_dead = self.presence.is_dead(feeder, now, last.round >= 0)
            if not (is_dead or feeder in last.gone or feeder in self.leavers):
                return None
            gone.add(feeder)
        times = {feeder: time for feeder, (time, _) in self.posts.items()}
        spent = frozenset(feeder for feeder, time in times.items() if time == math.inf)
        lost = last.lost | (gone - last.gone - last.spent)
        return Agreed(last.round + 1, min(times.values()), spent, frozenset(gone), lost) if times else None


class Groups:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._groups: dict[str, _Group] = {}
        # By life, the last word to feeders that are done, since their group's name may be in use again.
        self._endings: dict[str, Message] = {}

    def hear(self, news: Gather, caller: Caller) -> Message | None:
        now = self._core.now
        if ending := self._endings.get(news.life):
            return ending
        if news.group not in self._groups or self._is_abandoned(self._groups[news.group]):
            self._groups = {name: each for name, each in self._groups.items() if not self._is_abandoned(each)}
            if len(self._groups) >= MOST_GROUPS:
                return Refused(f"a grid has at most {MOST_GROUPS:,} lockstep groups")
            self._groups[news.group] = _Group(news.feeders, now)
        group = self._groups[news.group]
        if refusal := group.seat(news, now):
            return refusal
        if news.is_leaving:
            self._let_go(news, group)
        elif news.last.round < group.last.round:
            return group.last
        elif news.time is not None:
            group.posts[news.feeder] = news.time, caller
        if agreed := group.agree(now):
            for _, waiting in group.posts.values():
                self._core.answer(waiting, agreed)
            if agreed.time == math.inf:
                self._end([group.lives[feeder] for feeder in group.posts], agreed)
                self._groups.pop(news.group, None)
            group.last, group.posts = agreed, {}
        return None if news.time is not None else Ok()

    def _is_abandoned(self, group: _Group) -> bool:
        return self._core.now - group.heard_at > FEEDER_SECONDS

    def _let_go(self, news: Gather, group: _Group) -> None:
        self._end([news.life], Ok())
        group.posts.pop(news.feeder, None)
        if group.last.round < 0:
            # It may yet be started again.
            del group.lives[news.feeder]
        else:
            group.leavers.add(news.feeder)
        if not group.lives or len(group.leavers | group.last.gone) == group.size:
            del self._groups[news.group]

    def _end(self, lives: list[str], ending: Message) -> None:
        self._endings |= dict.fromkeys(lives, ending)
        while len(self._endings) > ENDINGS_KEPT:
            del self._endings[next(iter(self._endings))]
