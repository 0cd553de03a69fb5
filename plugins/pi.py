"""A task-parallel plugin: it completes the program's arguments, and turns its output into a table."""

import aurora


class Pi(aurora.TaskParallelPlugin):
    darts: int = 100_000

    def app_pre_run(self) -> None:
        self.client.arguments += ["--darts", str(self.darts)]

    def app_post_run(self) -> None:
        if self.client.exit_code == 0:
            hits = int((self.client.folder / "hits.txt").read_text())
            table = f"unit,darts,pi\n{self.client.unit},{self.darts},{4 * hits / self.darts}\n"
            (self.client.folder / "estimate.csv").write_bytes(table.encode())
