"""How many handlers to run at a stretch, so that a stretch takes a bounded wall time."""

STRETCH_SECONDS = 0.04


class Budget:
    def __init__(self) -> None:
        self.handlers = 1

    def learn(self, seconds: float, is_spent: bool) -> None:
        if is_spent or seconds > STRETCH_SECONDS:
            factor = min(STRETCH_SECONDS / max(seconds, 1e-9), 8.0)
            self.handlers = min(max(int(self.handlers * factor), 1), 1 << 24)
