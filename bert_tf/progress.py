"""Progress bars and messages, on standard error. Without a terminal: plain lines, with times."""

import contextvars
import sys
import time
from typing import Any

import tqdm

_TIME = "%Y-%m-%d %H:%M:%S "
_LINE = "{desc}: {n:,}{unit} in {elapsed}{postfix}"
_LINE_WITH_TOTAL = "{desc}: {n:,} of {total:,}{unit} in {elapsed}, {remaining} left{postfix}"
ALL_TRANSIENT = contextvars.ContextVar("ALL_TRANSIENT", default=False)


def say(message: str) -> None:
    """Above any bar."""
    start = "" if sys.stderr.isatty() else time.strftime(_TIME)
    tqdm.tqdm.write(start + message, sys.stderr)


class _LogLines:
    """Turns a bar's redrawing into whole lines, for a log file."""

    def write(self, text: str) -> None:
        if text.strip():
            print(time.strftime(_TIME) + text.strip(), file=sys.stderr, flush=True)


class _LogBar(tqdm.tqdm):
    """It has words in place of a bar. A total may become known only as the work goes."""

    @property
    def format_dict(self) -> dict[str, Any]:
        line = _LINE_WITH_TOTAL if self.total else _LINE
        return {**super().format_dict, "bar_format": line}


def bar(
    title: str | None, total: int | None, unit: str, *, done: int = 0, transient: bool = False
) -> tqdm.tqdm:
    """A bar with speed and time left; none without a title. A log file gets few updates.

    A `transient` one appears only if the work is slow, and is cleared when it ends.
    """
    transient = transient or ALL_TRANSIENT.get()
    on_screen = sys.stderr.isatty()
    delay = 1 if on_screen else 30
    return (tqdm.tqdm if on_screen else _LogBar)(
        desc=title,
        total=total,
        initial=done,
        unit=f" {unit}",
        disable=title is None,
        leave=not transient,
        file=sys.stderr if on_screen else _LogLines(),
        dynamic_ncols=on_screen,
        smoothing=0.05,
        mininterval=0.2 if on_screen else 30,
        maxinterval=60,
        delay=delay if transient else 0,
    )
