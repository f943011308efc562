"""Alternates contenders, each in a fresh process, and prints one table."""

import json
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from typing import Any

import psutil
import tabulate


def run_once(module: str, contender: str, arguments: dict[str, Any]) -> tuple[list[float], float]:
    """The rates that the contender reports, and the peak memory of its processes in GB."""
    line = [sys.executable, "-m", "tools.benchmarks.contender", module, contender]
    peak = 0
    with psutil.Popen([*line, json.dumps(arguments)], stdout=subprocess.PIPE, text=True) as process:

        def watch() -> None:
            nonlocal peak
            while process.poll() is None:
                try:
                    family = [process, *process.children(recursive=True)]
                    # Proportional sizes count the pages that forked workers share only once.
                    sizes = (
                        [p.memory_full_info().pss for p in family]
                        if family[1:]
                        else [process.memory_info().rss]
                    )
                    peak = max(peak, sum(sizes))
                except psutil.Error:
                    pass  # It ended meanwhile.
                time.sleep(0.25)

        threading.Thread(target=watch, daemon=True).start()
        output = process.stdout.read()
    if process.returncode:
        sys.exit(f"{contender} failed.")
    return json.loads(output.splitlines()[-1]), peak / 1e9


def compare(
    module: str, contenders: Sequence[str], arguments: dict[str, Any], rounds: int, unit: str
) -> str:
    """The first contender is the one that the others are compared with."""
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    peaks = dict.fromkeys(contenders, 0.0)
    for _ in range(rounds):
        for name in contenders:
            found, peak = run_once(module, name, arguments)
            rates[name] += found
            peaks[name] = max(peaks[name], peak)
    medians = {name: statistics.median(found) for name, found in rates.items()}
    rows = [
        [
            name,
            medians[name],
            min(found),
            max(found),
            medians[contenders[0]] / medians[name],
            peaks[name],
        ]
        for name, found in rates.items()
    ]
    headers = ["", f"{unit} a second", "lowest", "highest", f"{contenders[0]} / this", "peak GB"]
    return tabulate.tabulate(rows, headers, "github", floatfmt=".2f")
