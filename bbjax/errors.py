"""The one exception that stands for a mistake the user can mend."""


class UserError(ValueError):
    """Bad input or settings. The command line prints the message alone, on one line."""


def require(condition: object, message: str) -> None:
    """Raises `UserError(message)` unless `condition` holds."""
    if not condition:
        raise UserError(message)
