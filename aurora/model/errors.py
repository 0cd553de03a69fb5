"""The error that a model's mistakes become."""


class ModelError(Exception):
    """A handler raised an exception, or the model broke a rule.

    The attributes are None where they do not apply: a class that cannot compile has no time.
    """

    def __init__(
        self,
        message: str,
        *,
        lp: int | None = None,
        lp_class: str | None = None,
        time: float | None = None,
        file: str | None = None,
        line: int | None = None,
    ) -> None:
        super().__init__(message)
        self.lp = lp
        self.lp_class = lp_class
        self.time = time
        self.file = file
        self.line = line


class CannotTravel(ModelError):
    """The model runs in this process, but its code or its state does not survive the way to another."""
