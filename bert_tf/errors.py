"""The exceptions that commands print without a traceback."""


class UserError(ValueError):
    """A fault in the input. The message says where it is and how to mend it."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped a run, which saved its state first."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number
