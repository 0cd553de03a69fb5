"""Finding the master proxy, as everything but the broker and the proxies must."""

from collections.abc import Callable, Mapping

from aurora.protocol.core import Ask, Core, Sleep, Steps, Task, log
from aurora.protocol.messages import HEARTBEAT_SECONDS, SILENCE_SECONDS, FindMaster, Master, Message, Refused


def show(address: str) -> str:
    return address.removeprefix("tcp://").partition("#")[0]


def aliased(address: str, aliases: Mapping[str, str]) -> str:
    scheme, slashes, rest = address.partition("://")
    host, colon, rest = rest.partition(":")
    return f"{scheme}{slashes}{aliases.get(host, host)}{colon}{rest}"


def no_broker(address: str) -> str:
    return (
        f"no broker answers at {show(address)}; is it running, and has this machine joined it with a token?"
    )


class Member(Core):
    """A core that keeps up with where the master is, and with whom to admit if it is a server."""

    def __init__(self, broker: str, is_server: bool = False) -> None:
        super().__init__()
        self.broker = broker
        self.master: Master | None = None
        # What the broker said in place of naming a master.
        self.refusal: Refused | None = None
        self.has_broker = True
        self.spawn(self._follow_master(is_server))
        self._heart: Task | None = None

    def proxy(self) -> str | None:
        return self.master.address if self.master else None

    def on_new_master(self) -> None:
        pass

    def start_beating(self, report: Callable[[], Message], hear: Callable[[Message], None]) -> None:
        """Report to the master from now on. A second call brings the next report forward."""

        def beat() -> Steps[None]:
            pause = 0.002
            while True:
                due_at, sent = self.now + HEARTBEAT_SECONDS, report()
                answer = yield Ask(self.proxy, sent, patience_seconds=HEARTBEAT_SECONDS)
                if answer is None or isinstance(answer, Refused):
                    # A master that has only just been named is not yet ready.
                    pause = min(2 * pause, HEARTBEAT_SECONDS)
                    due_at = min(due_at, self.now + pause)
                else:
                    hear(answer)
                yield Sleep(due_at - self.now)

        self.cancel(self._heart)
        self._heart = self.spawn(beat())

    def _follow_master(self, is_server: bool) -> Steps[None]:
        began_at = self.now
        while True:
            question = FindMaster(self.admissions.edition if is_server else None)
            answer = yield Ask(self.broker, question, patience_seconds=SILENCE_SECONDS)
            if answer is None and self.has_broker:
                log.warning("Waiting: %s", no_broker(self.broker))
            self.has_broker = answer is not None
            if isinstance(answer, Refused) and not answer.for_now and answer != self.refusal:
                log.warning("The broker refuses: %s", answer.reason)
            self.refusal = answer if isinstance(answer, Refused) else None
            if isinstance(answer, Master):
                self.admissions = answer.admissions or self.admissions
                old, self.master = self.master, answer
                if old is None or (old.term, old.life) != (answer.term, answer.life):
                    log.info("%s: the master proxy is at %s", type(self).__name__, show(answer.address))
                    self.on_new_master()
            eager = 0.005 + (self.now - began_at) / 20
            yield Sleep(HEARTBEAT_SECONDS if self.master else min(eager, HEARTBEAT_SECONDS))
