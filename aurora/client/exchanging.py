"""A lease's side of a round: it posts its outputs, and gets its inputs and its next step."""

import msgspec

from aurora.kernel.work import Outputs, Work
from aurora.protocol.core import Ask, Core, Steps
from aurora.protocol.messages import Exchange, Message, Step, Window
from aurora.protocol.runs import NEVER, Failure, LeaseId, Rota

_NOTHING = memoryview(b"")


def failure_of(work: Work) -> Failure | None:
    return work.failure and Failure(*work.failure[:3], msgspec.msgpack.encode(work.failure.fault))


class Exchanger:
    def __init__(self, core: Core, lease: LeaseId, rota: Rota) -> None:
        self._core, self._lease, self._stores, self._size = core, lease, rota.message_stores, rota.piece_bytes
        self.round = 0

    def exchange(
        self, work: Work, outputs: Outputs, seconds: float, laps: int, is_leaving: bool
    ) -> Steps[Window]:
        """Large blocks take more than one round. A refusal means that the epoch is over, and gives HALT."""
        size, sent, failure = self._size, 0, failure_of(work)
        # Read along with the outputs, since the work may go on meanwhile.
        earliest, gamble = NEVER if failure else work.next_moment(), work.gamble
        pieces: dict[int, list[memoryview]] = {}
        while True:
            post = Exchange(
                self._lease,
                self.round,
                earliest,
                {
                    to: (first, memoryview(block)[sent : sent + size])
                    for to, (first, block) in outputs.items()
                },
                any(len(block) > sent + size for _, block in outputs.values()),
                work.reached,
                work.stop,
                work.events,
                seconds,
                failure,
                is_leaving,
                gamble,
                laps,
            )
            if len(self._stores) == 1:
                window = yield Ask(self._stores[0], post)
            else:
                window = yield from self._post_to_all(post)
            if not isinstance(window, Window):
                return Window(Step.HALT, NEVER, {})
            self.round, seconds, laps, sent = self.round + 1, 0.0, 0, sent + size
            for sender, piece in window.inputs.items():
                pieces.setdefault(sender, []).append(piece)
            if window.step is not Step.GATHER:
                break
        window.inputs = {n: p[0] if len(p) == 1 else memoryview(b"".join(p)) for n, p in pieces.items()}
        return window

    def _post_to_all(self, post: Exchange) -> Steps[Window | None]:
        """Each store gets the blocks of the leases that it serves. The first needs the times of all."""
        count = len(self._stores)

        def ask(store: int) -> Steps[Message]:
            outputs = {
                to: (first, block if to % count == store else _NOTHING)
                for to, (first, block) in post.outputs.items()
                if store in (0, to % count)
            }
            return (yield Ask(self._stores[store], msgspec.structs.replace(post, outputs=outputs)))  # type: ignore[no-any-return]

        answers = yield from self._core.together(map(ask, range(count)), count)
        lead, own = answers[0], answers[self._lease.number % count]
        if isinstance(lead, Window) and isinstance(own, Window):
            return msgspec.structs.replace(lead, inputs=own.inputs)
        return None
