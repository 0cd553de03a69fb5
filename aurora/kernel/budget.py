"""How many handlers to run at a stretch, so that a stretch takes a bounded wall time."""

STRETCH_SECONDS = 0.04
# Records are quickest to pass on while they are still in the cache.
STRETCH_RECORD_BYTES = 2 << 20


class Budget:
    def __init__(self) -> None:
        self.handlers = 1

    def learn(self, seconds: float, is_spent: bool, record_bytes: int = 0) -> None:
        share = max(seconds / STRETCH_SECONDS, record_bytes / STRETCH_RECORD_BYTES)
        if is_spent or share > 1:
            factor = 1 / max(share, 1 / 8)
            self.handlers = min(max(int(self.handlers * factor), 1), 1 << 24)
