"""A study's results in a CSV file, so that a study of many hours goes on where it was."""

import csv
from collections.abc import Mapping
from pathlib import Path

import tabulate


class Results:
    def __init__(self, path: Path) -> None:
        self._path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        lines = path.read_text("utf-8").splitlines() if path.exists() else []
        self._rows = list(csv.DictReader(lines))

    def find(self, key: Mapping[str, object]) -> dict[str, str] | None:
        wanted = {name: str(value) for name, value in key.items()}.items()
        return next((row for row in self._rows if row.items() >= wanted), None)

    def add(self, row: Mapping[str, object]) -> dict[str, str]:
        self._rows.append({name: str(value) for name, value in row.items()})
        names = list(dict.fromkeys(name for one in self._rows for name in one))
        with open(self._path, "w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, names, lineterminator="\n")
            writer.writeheader()
            writer.writerows(self._rows)
        return self._rows[-1]

    def table(self) -> str:
        return tabulate.tabulate(self._rows, "keys", "github", disable_numparse=True)


def show(table: str, path: Path) -> None:
    """Prints a table in Markdown, and writes its cells as CSV."""
    print(table, flush=True)
    lines = [line for line in table.splitlines() if line.startswith("|") and line.strip("|-: ")]
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w", newline="", encoding="utf-8") as file:
        cells = ([cell.strip(" *`") for cell in line[1:-1].split("|")] for line in lines)
        csv.writer(file, lineterminator="\n").writerows(cells)


def scores_in(run: Path, name: str = "eval_results.txt") -> dict[str, float]:
    lines = (run / name).read_text().splitlines()
    return {key: float(value) for key, value in (line.split(" = ") for line in lines)}
