"""Progress bars, on standard error."""

import sys

import tqdm


class _LogLines:
    """Turns a bar's redrawing into whole lines, for a log file."""

    def write(self, text: str) -> None:
        if text.strip():
            print(text.strip(), file=sys.stderr, flush=True)


def bar(
    title: str | None, total: int | None, unit: str, *, done: int = 0, transient: bool = False
) -> tqdm.tqdm:
    """A bar with speed and time left; none without a title. A log file gets few updates.

    A `transient` one appears only if the work is slow, and is cleared when it ends.
    """
    on_screen = sys.stderr.isatty()
    delay = 1 if on_screen else 30
    return tqdm.tqdm(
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
