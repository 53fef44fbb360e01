"""The exceptions that stand for a mistake the user can mend, and for a run that was stopped."""


class UserError(ValueError):
    """Bad input or settings. The command line prints the message alone, on one line."""


def require(condition: object, message: str) -> None:
    """Raises `UserError(message)` unless `condition` holds."""
    if not condition:
        raise UserError(message)


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped a run, which has saved. The same call resumes it.

    Attributes:
        signal: The signal's number.
    """

    def __init__(self, signal: int) -> None:
        super().__init__("stopped and saved; the same call resumes")
        self.signal = signal


class TooShort(UserError):
    """The longest video has fewer frames than a clip needs."""

    def __init__(self, message: str, frames: int) -> None:
        super().__init__(message)
        self.frames = frames
