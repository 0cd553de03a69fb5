"""The install check: each unit starts one token, and every token moves on one unit per time step.

ring.c is the same plugin in C, with the same digest.
"""

from typing import NamedTuple

import aurora

HOP = 1.0


class Seen(NamedTuple):
    tokens: float
    hops: float


class RingPackage(aurora.SimPkg):
    def create_connection_matrix(self) -> dict[tuple[int, int], float]:
        return {(unit, (unit + 1) % self.work_units): HOP for unit in range(self.work_units)}


class Ring(aurora.PDESPlugin):
    def app_initialize(self) -> None:
        # Floats pack to one size whatever their value, so the size of a state is known in advance.
        self.tokens = self.hops = 0.0
        self.pass_on(0)

    def pass_on(self, hops: int) -> None:
        client = self.client
        data = (aurora.Serializer() << hops + 1).export()
        client.send_message((client.unit + 1) % client.units, client.now + HOP, data)

    def app_run(self) -> None:
        client = self.client
        while client.can_run():
            time = client.get_next_message_timestamp()
            if time is None:
                client.end_run()
                continue
            client.set_sim_time(time)
            hops = aurora.Deserializer(client.get_next_message().data).read()
            self.tokens += 1
            self.hops += hops
            self.pass_on(hops)
            client.inc_event_counter()

    def app_pack_state(self) -> bytes:
        return (aurora.Serializer() << self.tokens << self.hops).export()

    def app_unpack_state(self, data: bytes) -> None:
        self.tokens, self.hops = aurora.Deserializer(data)

    def app_uninitialize(self) -> None:
        self.client.record(Seen(self.tokens, self.hops))
