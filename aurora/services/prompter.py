"""The lead message store's place in a session's cues."""

from aurora.protocol.runs import Bookmark, Cue


class Prompter:
    """A cue is begun only when all leases have reached the last one's goal, so a replay takes one course."""

    def __init__(self, bookmark: Bookmark) -> None:
        self.bookmark, self.next_cue = bookmark, bookmark.cues
        self._ahead: dict[int, Cue] = {}
        self._injections: list[bytes] = []

    @property
    def is_idle(self) -> bool:
        return self.bookmark.is_reached and not self._ahead

    def hear(self, cues: dict[int, Cue]) -> None:
        while self.next_cue in cues:
            self._ahead[self.next_cue] = cues[self.next_cue]
            self.next_cue += 1

    def reach(self, stop: float, goes_on: bool) -> None:
        """Note that the goal is reached, and perhaps begin the next cue, whose goal counts next round."""
        old = self.bookmark
        if goes_on and (cue := self._ahead.pop(old.cues, None)):
            self._injections += filter(None, [cue.events])
            self.bookmark = Bookmark(old.cues + 1, cue.goal, cue.is_last, False, stop)
        else:
            self.bookmark = Bookmark(old.cues, old.goal, False, True, stop)

    def take(self) -> tuple[list[bytes], Bookmark]:
        injections, self._injections = self._injections, []
        return injections, self.bookmark
