"""Alternates contenders, each in a fresh process, and prints one table."""

import dataclasses
import json
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import psutil
import tabulate

LIMIT = "The limit"
_PYTORCH = "peers.pytorch"


class Call(NamedTuple):
    function: str  # Under this package. It takes those of the race's arguments that it names.
    arguments: Mapping[str, Any] = {}


class Race(NamedTuple):
    """The first contender is the one that the others are compared with."""

    title: str
    unit: str
    contenders: Mapping[str, Call]
    arguments: Mapping[str, Any] = {}


@dataclasses.dataclass(frozen=True)
class Harness:
    rounds: int
    torch_python: str | None

    def can_run(self, call: Call) -> bool:
        return bool(self.torch_python) or not call.function.startswith(_PYTORCH)

    def run(self, call: Call, shared: Mapping[str, Any] = {}) -> tuple[Any, float]:
        """What the function returns, and the peak memory of its processes in GB."""
        python = self.torch_python if call.function.startswith(_PYTORCH) else sys.executable
        arguments = json.dumps({**shared, **call.arguments}, default=str)
        line = [python, "-m", "tools.benchmarks.contender", call.function, arguments]
        sizes = [0]
        pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
        with (
            tempfile.TemporaryFile("w+") as output,
            psutil.Popen(line, stdout=output, text=True, process_group=0, **pipes) as process,
        ):
            threading.Thread(target=_watch, args=(process, sizes), daemon=True).start()
            messages = process.stderr.read()
            if process.wait():
                sys.exit(f"{messages}\n{call.function} failed.")
            output.seek(0)
            return json.loads(output.readlines()[-1]), max(sizes) / 1e9

    def table(self, race: Race) -> str:
        calls = {name: call for name, call in race.contenders.items() if self.can_run(call)}
        values: dict[str, list[float]] = {name: [] for name in calls}
        peaks = dict.fromkeys(calls, 0.0)
        for _ in range(self.rounds):
            for name, call in calls.items():
                print(f"{race.title}: {name}", file=sys.stderr)
                found, peak = self.run(call, race.arguments)
                values[name] += found
                peaks[name] = max(peaks[name], peak)
        text = f"{race.title}\n\n{summary(race.unit, values, peaks)}\n"
        skipped = [name for name in race.contenders if name not in calls]
        if skipped:
            text += f"\nSkipped, for lack of --torch_python: {', '.join(skipped)}.\n"
        return text


def summary(unit: str, values: Mapping[str, list[float]], peaks: Mapping[str, float]) -> str:
    medians = {name: float(np.median(found)) for name, found in values.items()}
    rows = []
    for name, found in values.items():
        row = {"": name, unit: medians[name], "lowest": min(found), "highest": max(found)}
        if min(map(len, values.values())) >= 100:
            row["99th percentile"] = np.percentile(found, 99)
        row["first / this"] = next(iter(medians.values())) / medians[name]
        if LIMIT in medians:
            row["of the limit"] = f"{medians[name] / medians[LIMIT]:.0%}"
        rows.append(row | {"peak GB": peaks[name]})
    return tabulate.tabulate(rows, "keys", "github", floatfmt=".2f")


def _watch(process: psutil.Process, sizes: list[int]) -> None:
    try:
        while True:
            children = process.children(recursive=True)
            if children:
                # Proportional sizes count the pages that forked workers share only once.
                sizes.append(sum(map(_share_of, [process, *children])))
            else:
                sizes.append(process.memory_info().rss)
            time.sleep(0.25)
    except psutil.NoSuchProcess:
        return


def _share_of(process: psutil.Process) -> int:
    try:
        return int(process.memory_full_info().pss)
    except psutil.Error:
        return 0  # It ended meanwhile.
