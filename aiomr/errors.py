"""The exceptions that users catch. Every message says what happened, where, and what to do."""


class AiomrError(Exception):
    """The base of aiomr's errors. `hint` is the remedy, shown on a line of its own."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\n{self.hint}" if self.hint else self.message


class UsageError(AiomrError):
    """A job, a setting or an input was refused before the start."""


class DataError(AiomrError):
    """A record, key or value cannot be handled. Running the task again would not help."""


class ClusterError(AiomrError):
    """A coordinator or a worker cannot be reached, or has refused us."""


class JobFailed(AiomrError):
    """A job ended without a result. The text holds the user's traceback, if there is one."""


class CheckFailed(AiomrError):
    """A job's result depends on how it is run."""
