"""The exceptions that commands print without a traceback, and the statuses that they end with."""

import errno

_BAD_INPUT, _BUG, _TRY_AGAIN = 1, 70, 75  # The last two are those of sysexits.h.


class UserError(ValueError):
    """A fault in the input. The message says where it is and how to mend it."""


class PassingFault(UserError):
    """A fault around the command, such as a lost worker. The same command may work later."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped a run, which saved its state first."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def exit_status(error: BaseException | None) -> int:
    is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    if is_full or isinstance(error, PassingFault | ConnectionError | TimeoutError):
        return _TRY_AGAIN
    return _BAD_INPUT if isinstance(error, UserError | OSError) else _BUG
