"""A whole grid of the real cores, in the seeded simulator."""

import functools
import itertools
import mmap
from collections import defaultdict

import msgspec

from aurora.client.supervisor import ClientOptions, Supervisor
from aurora.client.worker import Worker
from aurora.grid.request import check
from aurora.grid.result import Collector
from aurora.grid.submitter import Submitter
from aurora.host import nodes
from aurora.host.board import Board, size_for
from aurora.host.simulator import MemoryDisk, Simulator, Weather
from aurora.kernel import shipping
from aurora.model.tasks import Tasks
from aurora.protocol.messages import ProxyAlive, Role, StoreAlive, Survey
from aurora.services.broker import Broker
from aurora.services.master import ProxyOptions
from aurora.services.message_store import MessageStore
from aurora.services.proxy import Proxy
from aurora.services.state_store import StateStore

SERVICES = ("broker", "proxy", "states", "messages")


class Library:
    """All workers share this process's modules, so they must also share the globals that unpacking sets."""

    def __init__(self):
        self.unpack = functools.cache(shipping.unpack)

    def cached_code(self, sha256):
        return None

    def take_output(self):
        return ""

    def keep_code(self, sha256, code):
        pass

    def load(self, code, model, requirements):
        cargo = self.unpack(model)
        return self.errand if isinstance(cargo, Tasks) else cargo.open


class Child:
    def __init__(self, simulator, supervisor, number, library, board):
        self.library, self.simulator, self.supervisor = library, simulator, supervisor
        self.address, self.cause, self.lives = f"{supervisor}/{number}", None, itertools.count()
        self.number, self.board = number, board

    def start(self):
        self.cause, token = None, f"{self.number}x{next(self.lives)}"
        self.simulator.add(
            self.address, Worker(token, self.supervisor, self.library, self.board), Role.CLIENT
        )
        return token

    def kill(self):
        self.simulator.crash(self.address)

    def death(self):
        return self.cause

    def crash(self):
        self.kill()
        self.cause = "was crashed by the test"


class Grid:
    """A service's kind is its name without digits. `services` may give each one's options."""

    def __init__(self, clients, seed=0, weather=None, services=SERVICES):
        self.simulator = Simulator(seed, weather or Weather(0.01))
        self.disks, self.names, self.options, self.cores = defaultdict(MemoryDisk), {}, {}, {}
        # Each client's first worker.
        self.children, self.library = {}, Library()
        self.lives = itertools.count()
        self.progress, self.notices = [], []
        for name in services:
            self.start(name, **(services[name] if isinstance(services, dict) else {}))
        for _ in range(clients):
            self.add_client()
        self.submitter = Submitter("broker", self.notices.append)
        self.simulator.add("submitter", self.submitter, Role.SUBMITTER)

    def start(self, seat, address=None, **given):
        """Start a service, in place of any that is running. Its disk and its options stay."""
        self.simulator.crash(seat)
        disk, life, address = self.disks[seat], str(next(self.lives)), address or seat
        name, options = self.names.get(seat, seat), self.options.setdefault(seat, given)
        match seat.rstrip("0123456789"):
            case "broker":
                core = Broker(disk, {}, **options)
            case "proxy":
                core = Proxy(ProxyAlive(name, life, seat, address), "broker", disk, ProxyOptions(**options))
            case "states":
                alive = StoreAlive("state", name, seat, address, **{"replication_seconds": 0.01} | options)
                core = StateStore(alive, "broker", disk)
            case "messages":
                core = MessageStore(StoreAlive("message", seat + life, seat, address, **options), "broker")
        self.cores[seat] = core
        self.simulator.add(address, core, Role.SERVICE, disk)

    def wipe(self, seat):
        """Start a service on an empty disk."""
        self.disks[seat], self.names[seat] = MemoryDisk(), f"{seat}x{next(self.lives)}"
        self.start(seat)

    def master(self):
        return self.submitter.proxy()

    def add_client(self, cores=1, is_push=False, iterations=None, library=None, **offer):
        name = f"client{len(self.children)}"
        board = Board(mmap.mmap(-1, size_for(cores)), 0.0)
        children = [
            Child(self.simulator, name, number, library or self.library, board) for number in range(cores)
        ]
        profile = msgspec.structs.replace(nodes.profile(), **{"machine": None, "can_huddle": True} | offer)
        options = ClientOptions(name, profile, name if is_push else None, iterations)
        self.children[name], self.cores[name] = children[0], Supervisor(options, "broker", children)
        self.simulator.add(name, self.cores[name], Role.CLIENT)
        return name

    def machine(self, name):
        return [address for address in self.simulator.addresses() if address.split("/")[0] == name]

    def lose_client(self, name):
        for address in self.machine(name):
            self.simulator.crash(address)

    def on(self, kind, action):
        """Call `action` with each message of that kind that is sent."""
        self.simulator.eavesdrop = lambda _, __, sent: isinstance(sent.message, kind) and action(sent.message)

    def begin(self, steps):
        task = self.submitter.spawn(steps)
        self.simulator.flush("submitter")
        return task

    def wait(self, task):
        self.simulator.run(lambda: task.is_done)
        return task.result

    def ask(self, message, **options):
        return self.wait(self.begin(self.submitter.ask(message, **options)))

    def survey(self):
        return self.ask(Survey())

    def upload(self, job, run_id="run"):
        self.wait(self.begin(self.submitter.submit(token := f"token{next(self.lives)}", run_id, job)))
        return token

    def submit(self, model, run_id="run", partition=None, **arguments):
        """Upload a model, and return the task that follows its run."""
        request = check(model, **arguments)
        self.upload(request.job(max(len(self.children), 1), request.workers or 1, partition), run_id)
        return self.begin(
            self.submitter.follow(run_id, Collector(request.report, None), self.progress.append)
        )

    def run(self, model, **arguments):
        return self.wait(self.submit(model, **arguments))

    def run_for(self, seconds):
        end = self.simulator.now + seconds
        self.simulator.run(lambda: self.simulator.now >= end)

    def run_to(self, time):
        """Until the run has passed that simulated time."""
        self.simulator.run(lambda: self.progress and self.progress[-1].time > time)
