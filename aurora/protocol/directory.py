"""Finding the master proxy, as everything but the broker and the proxies must."""

from aurora.protocol.core import Ask, Core, Sleep, Steps, log
from aurora.protocol.messages import HEARTBEAT_SECONDS, SILENCE_SECONDS, FindMaster, Master, Refused


def no_broker(address: str) -> str:
    return f"no broker with this machine's keys answers at {address.removeprefix('tcp://')}"


class Member(Core):
    """A core that keeps up with where the master is."""

    def __init__(self, broker: str) -> None:
        super().__init__()
        self.broker = broker
        self.master: Master | None = None
        # What the broker said in place of naming a master.
        self.refusal: Refused | None = None
        self.spawn(self._follow_master())

    def proxy(self) -> str | None:
        return self.master.address if self.master else None

    def on_new_master(self) -> None:
        pass

    def _follow_master(self) -> Steps[None]:
        pause, was_answered = 0.005, True
        while True:
            answer = yield Ask(self.broker, FindMaster(), patience_seconds=SILENCE_SECONDS)
            if answer is None and was_answered:
                log.warning("Waiting: %s", no_broker(self.broker))
            was_answered = answer is not None
            self.refusal = answer if isinstance(answer, Refused) else None
            if isinstance(answer, Master) and (self.master is None or answer.life != self.master.life):
                self.master, pause = answer, HEARTBEAT_SECONDS
                log.info("%s: the master proxy is at %s", type(self).__name__, answer.address)
                self.on_new_master()
            yield Sleep(pause)
            pause = min(2 * pause, HEARTBEAT_SECONDS)
