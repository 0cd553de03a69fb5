"""Clients on the workers of a Dask cluster."""

from typing import TYPE_CHECKING, Any

from aurora.grid.connection import Connection
from aurora.host import keys
from aurora.host.addresses import BrokerAddress, Grid, find_broker
from aurora.protocol.messages import FindMaster, Master, Role

if TYPE_CHECKING:
    from aurora.pool.plugin import Attachment


def attach(
    dask_client: Any, grid: Grid = None, token: str | None = None, install_requirements: bool = False
) -> "Attachment":
    """Run a client of a standing grid on each of the cluster's workers, as they come and go.

    token: from `aurora invite`. By default, this machine's own client key. It travels by Dask's connections.
    install_requirements: as a2client's InstallRequirements.
    """
    from aurora.pool.plugin import Attachment

    invited = keys.read_token(token, Role.CLIENT)[1] if token else None
    if grid is None and invited and invited.broker:
        grid = BrokerAddress(*invited.broker)
    broker = find_broker(grid, Role.CLIENT)
    own = invited or keys.load(Role.CLIENT, broker.ip, broker.port)
    # Here, since the clients themselves would wait for ever, where nobody sees it.
    with Connection(broker.endpoint, own, Role.CLIENT) as link:
        link.ask(FindMaster(), Master, of_broker=True)
    return Attachment(dask_client, broker.endpoint, own, install_requirements)
