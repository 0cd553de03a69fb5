"""Keeps overview.json up to date. Starting `aurora status` this often would take a whole core."""

import contextlib
import time
from pathlib import Path

import msgspec

from aurora import folders
from aurora.grid import connection
from aurora.protocol.core import GridError
from aurora.protocol.messages import Overview, Survey

if __name__ == "__main__":
    with connection.standing(None) as link:
        while True:
            with contextlib.suppress(GridError):
                news = msgspec.structs.asdict(link.ask(Survey(), Overview)) | {"at": time.time()}
                folders.write_whole(Path("overview.json"), msgspec.json.encode(news))
            time.sleep(0.05)
