"""Alternates contenders, each in a process of its own, and prints one table."""

import collections
import contextlib
import dataclasses
import json
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from typing import IO, Any, NamedTuple, NoReturn

import numpy as np
import psutil
import tabulate

from tools.benchmarks import turns
from tools.benchmarks.timing import ANSWER

LIMIT = "The limit"
_SETTLING_SECONDS = 0.2  # An engine's threads spin for a while after its turn.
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
    rounds_of_turns: int = 0  # In each of the harness's rounds, if the contenders take turns.


@dataclasses.dataclass(frozen=True)
class Harness:
    rounds: int
    torch_python: str | None

    def can_run(self, call: Call) -> bool:
        return bool(self.torch_python) or not call.function.startswith(_PYTORCH)

    def run(self, call: Call, shared: Mapping[str, Any] = {}) -> tuple[Any, float]:
        """What the function returns, and the peak memory of its processes in GB."""
        with self._started(call, shared) as contender:
            result = contender.result()
            if contender.process.wait():
                contender.fail()
            return result, contender.peak

    def table(self, race: Race) -> str:
        calls = {name: call for name, call in race.contenders.items() if self.can_run(call)}
        measure = self._in_turns if race.rounds_of_turns else self._in_fresh_processes
        text = f"{race.title}\n\n{measure(race, calls)}\n"
        skipped = [name for name in race.contenders if name not in calls]
        if skipped:
            text += f"\nSkipped, for lack of --torch_python: {', '.join(skipped)}.\n"
        return text

    def _in_fresh_processes(self, race: Race, calls: Mapping[str, Call]) -> str:
        values: dict[str, list[float]] = {name: [] for name in calls}
        peaks = dict.fromkeys(calls, 0.0)
        for _ in range(self.rounds):
            for name, call in calls.items():
                print(f"{race.title}: {name}", file=sys.stderr)
                found, peak = self.run(call, race.arguments)
                values[name] += found
                peaks[name] = max(peaks[name], peak)
        return summary(race.unit, values, peaks)

    def _in_turns(self, race: Race, calls: Mapping[str, Call]) -> str:
        times: dict[str, list[list[float]]] = {name: [] for name in calls}
        with contextlib.ExitStack() as running:
            contenders = {}
            for name, call in calls.items():
                print(f"{race.title}: {name}", file=sys.stderr)
                contenders[name] = running.enter_context(self._started(call, race.arguments))
                contenders[name].result()
            order = collections.deque(calls)
            for _ in range(self.rounds * race.rounds_of_turns):
                for name in order:
                    time.sleep(_SETTLING_SECONDS)
                    times[name].append(contenders[name].take_turn())
                order.rotate()
            return turns.summary(race.unit, times, {n: c.peak for n, c in contenders.items()})

    @contextlib.contextmanager
    def _started(self, call: Call, shared: Mapping[str, Any]) -> Iterator["_Contender"]:
        python = self.torch_python if call.function.startswith(_PYTORCH) else sys.executable
        arguments = json.dumps({**shared, **call.arguments}, default=str)
        line = [python, "-m", "tools.benchmarks.contender", call.function, arguments]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with (
            tempfile.TemporaryFile("w+") as log,
            psutil.Popen(line, stderr=log, text=True, process_group=0, **pipes) as process,
        ):
            yield _Contender(call.function, process, log)


class _Contender:
    def __init__(self, name: str, process: psutil.Popen, log: IO[str]) -> None:
        self.process = process
        self._name = name
        self._log = log
        self._sizes = [0]
        threading.Thread(target=_watch, args=(process, self._sizes), daemon=True).start()

    @property
    def peak(self) -> float:
        return max(self._sizes) / 1e9

    def take_turn(self) -> list[float]:
        print(file=self.process.stdin, flush=True)
        return self.result()

    def result(self) -> Any:
        for line in self.process.stdout:
            if line.startswith(ANSWER):
                return json.loads(line.removeprefix(ANSWER))
        return self.fail()

    def fail(self) -> NoReturn:
        self._log.seek(0)
        sys.exit(f"{self._log.read()}\n{self._name} failed.")


def summary(unit: str, values: Mapping[str, list[float]], peaks: Mapping[str, float]) -> str:
    medians = {name: float(np.median(found)) for name, found in values.items()}
    rows = []
    for name, found in values.items():
        row = {"": name, unit: medians[name], "lowest": min(found), "highest": max(found)}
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
            time.sleep(1 if children else 0.25)  # Shares are slow to read.
    except psutil.NoSuchProcess:
        return


def _share_of(process: psutil.Process) -> int:
    try:
        return int(process.memory_full_info().pss)
    except psutil.Error:
        return 0  # It ended meanwhile.
