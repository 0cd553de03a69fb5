"""A whole grid of the real cores, in the seeded simulator."""

import functools
import itertools

from aurora.client.supervisor import Supervisor
from aurora.client.worker import Worker
from aurora.grid.request import check
from aurora.grid.result import Collector
from aurora.grid.submitter import Submitter
from aurora.host import system
from aurora.host.simulator import MemoryDisk, Simulator, Weather
from aurora.kernel import shipping
from aurora.protocol.messages import ProxyAlive, Role
from aurora.services.broker import Broker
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

    def keep_code(self, sha256, code):
        pass

    def load(self, code, model):
        return self.unpack(model).open


class Child:
    def __init__(self, simulator, supervisor, library):
        self.library = library
        self.simulator, self.supervisor, self.address = simulator, supervisor, f"{supervisor}'s worker"
        self.cause = None

    def start(self, number):
        self.cause = None
        self.simulator.add(self.address, Worker(number, self.supervisor, self.library), Role.CLIENT)

    def kill(self):
        self.simulator.crash(self.address)

    def death(self):
        return self.cause

    def crash(self):
        self.kill()
        self.cause = "was crashed by the test"


class Grid:
    def __init__(self, clients, seed=0, weather=None):
        self.simulator = Simulator(seed, weather or Weather(0.01))
        self.disks = {name: MemoryDisk() for name in SERVICES}
        self.children, self.library = {}, Library()
        self.lives = itertools.count()
        self.progress = []
        for name in SERVICES:
            self.start(name)
        for _ in range(clients):
            self.add_client()
        self.submitter = Submitter("broker")
        self.simulator.add("submitter", self.submitter, Role.SUBMITTER)

    def start(self, name):
        """Start a service, in place of any that is running. Its disk stays."""
        disk, life = self.disks[name], str(next(self.lives))
        core = {
            "broker": lambda: Broker(disk),
            "proxy": lambda: Proxy(ProxyAlive(name, life, name), "broker", disk),
            "states": lambda: StateStore(name, name, "broker", disk),
            "messages": lambda: MessageStore(name, name, "broker"),
        }[name]()
        self.simulator.add(name, core, Role.SERVICE)

    def add_client(self, python=system.PYTHON):
        name = f"client{len(self.children)}"
        self.children[name] = child = Child(self.simulator, name, self.library)
        self.simulator.add(name, Supervisor(name, python, "broker", child), Role.CLIENT)
        return name

    def lose_client(self, name):
        self.simulator.crash(name)
        self.children[name].kill()

    def begin(self, steps):
        task = self.submitter.spawn(steps)
        self.simulator.flush("submitter")
        return task

    def wait(self, task):
        self.simulator.run(lambda: task.is_done)
        return task.result

    def submit(self, model, run_id="run", partition=None, **arguments):
        """Upload a model, and return the task that follows its run."""
        request = check(model, **arguments)
        job = request.job(max(len(self.children), 1), request.workers or 1)
        if partition:
            parcel = shipping.pack(request.program, partition)
            job = type(job)(**{**vars(job), "partition": partition, "parcel": parcel})
        self.wait(self.begin(self.submitter.submit(f"token{next(self.lives)}", run_id, job)))
        return self.begin(
            self.submitter.follow(run_id, Collector(request.report, None), self.progress.append)
        )

    def run(self, model, **arguments):
        return self.wait(self.submit(model, **arguments))

    def run_for(self, seconds):
        end = self.simulator.now + seconds
        self.simulator.run(lambda: self.simulator.now >= end)
