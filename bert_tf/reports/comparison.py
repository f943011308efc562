"""Trained models side by side: scores, size, speed, and the settings that differ."""

import statistics
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import tabulate

from bert_tf.checkpoints.folder import open_weights
from bert_tf.checkpoints.learned_rows import LearnedRows
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.errors import UserError
from bert_tf.inference.engines.keras_model import build_predictor
from bert_tf.inference.predictor import Predictor
from bert_tf.readers.example import Example
from bert_tf.readers.options import FileOptions, TableOptions
from bert_tf.readers.texts import with_stored_columns
from bert_tf.reports import noise, regressions
from bert_tf.reports.evaluation import RunScores
from bert_tf.runtime.devices import connect
from bert_tf.tasks.learned import learned_by
from bert_tf.tasks.table import has_scores, reading_of, resolve_trained, scoring_of, trained_for
from bert_tf.tasks.task import Task
from bert_tf.training import held_out

_TIMED_TEXT = "The parcel was due on Monday, but it has still not come, and nobody can tell me why."
_BATCH_SIZE = 32
_TIMINGS = 5


class Entry(NamedTuple):
    name: str
    evaluation: RunScores | None
    costs: Mapping[str, str]
    settings: Mapping[str, Any]
    details: regressions.Details | None = None


def examine_all(names: Sequence[str], files: FileOptions, table: TableOptions) -> list[Entry]:
    """Scores each model on the rows of `files.dev_file` that none of them has learned.

    Without that file, each keeps the scores of its last evaluation.
    """
    connect()
    models = [open_weights(ModelOptions(init_checkpoint=name)) for name in names]
    return [
        _examine(name, weights, models, files, table)
        for name, weights in zip(names, models, strict=True)
    ]


def _examine(
    name: str,
    weights: SavedWeights,
    models: Sequence[SavedWeights],
    files: FileOptions,
    table: TableOptions,
) -> Entry:
    devices = connect()
    task = resolve_trained(trained_for(weights, {}), weights, {})
    if not has_scores(task):
        raise UserError(f"{name} gives vectors, which have no score. Name trained runs.")
    model = build_predictor(weights, task, devices)
    evaluation, details = RunScores.read(name, weights.step), None
    if files.dev_file:
        evaluation, details = _evaluate(model, models, files, table)
    return Entry(name, evaluation, _costs(model), _settings(task, weights), details)


def _evaluate(
    model: Predictor, models: Sequence[SavedWeights], files: FileOptions, table: TableOptions
) -> tuple[RunScores, regressions.Details]:
    """The rows may have the labels of any of the models."""
    task = model.task
    settings = task.record().settings
    rows = with_stored_columns(
        lambda columns: reading_of(task).read("dev", files, columns, settings), table, model.columns
    )["dev"]
    task.check_pairs(rows[0].file, rows[0].pair is not None)
    learned = LearnedRows()
    for other in models:
        learned |= learned_by(other, task, {"dev": rows})
    rows = held_out.unlearned(rows, task, learned)
    stored = [other.metadata.settings_of(task.name) for other in models]
    labels = [name for one in stored for name in (*one.get("labels", ()), one.get("none_label"))]
    scoring = scoring_of(task)
    wider, answers = scoring.with_labels(
        list(dict.fromkeys(filter(None, labels))), model.answer(rows, _BATCH_SIZE)
    )
    details = regressions.Details(
        rows, scoring_of(wider).review(rows, answers), scoring.knows(rows)
    )
    return RunScores.of(wider, rows, answers), details


def _costs(model: Predictor) -> dict[str, str]:
    size = sum(weight.numpy().nbytes for weight in model.model.named_weights().values())
    return {
        "MB of weights": f"{size / 1e6:,.1f}",
        "ms for one sentence": f"{1000 * _seconds(model, 1):,.1f}",
        "sentences a second": f"{_BATCH_SIZE / _seconds(model, _BATCH_SIZE):,.0f}",
    }


def _settings(task: Task, weights: SavedWeights) -> dict[str, Any]:
    settings = {
        "task": task.name,
        **task.record().settings,
        **weights.config.to_dict(),
        "step": weights.step,
    }
    if "scope" in settings:  # Its centres differ between any two models.
        settings["scope"] = "found"
    run = weights.metadata.run
    if run:
        settings |= {"initial weights": run.initial_weights, "training data": run.data}
        settings |= {"training flags": "not recorded"} if run.options is None else run.options
    return settings


def _seconds(model: Predictor, count: int) -> float:
    examples = [Example(_TIMED_TEXT, _TIMED_TEXT if model.task.takes_pairs else None)] * count

    def once() -> float:
        start = time.perf_counter()
        model.answer(examples, count)
        return time.perf_counter() - start

    once()  # The first call traces the network, so it is not timed.
    return statistics.median(once() for _ in range(_TIMINGS))


def describe(entries: Sequence[Entry]) -> str:
    def rows(columns: Sequence[Mapping[str, Any]], missing: str) -> list[list[str]]:
        names = dict.fromkeys(name for column in columns for name in column)
        return [[name, *(str(c.get(name, missing)) for c in columns)] for name in names]

    settings = rows([_with_own_labels(entry, entries) for entry in entries], "default")
    table = [
        *rows([_scores(entry.evaluation) for entry in entries], ""),
        *rows([entry.costs for entry in entries], ""),
        *([cell[:40] for cell in row] for row in settings if len(set(row[1:])) > 1),
    ]
    header = ["", *(entry.name for entry in entries)]
    lines = [tabulate.tabulate(table, header, disable_numparse=True)]
    for entry in entries[1:]:
        lines += ["", _verdict(entry, entries[0], len(entries) - 1)]
        sides = _sides(entry, entries[0])
        lines += regressions.describe(*sides) if sides else ()
    return "\n".join(lines)


def _with_own_labels(entry: Entry, entries: Sequence[Entry]) -> Mapping[str, Any]:
    """A long list is cut, so the labels that not all the models have come first."""
    own = entry.settings.get("labels")
    if not own:
        return entry.settings
    shared = set(own).intersection(*(other.settings.get("labels", ()) for other in entries))
    first = sorted(own, key=shared.__contains__)
    return {**entry.settings, "labels": f"{len(own)}: {', '.join(first)}"}


def require_no_drop(entries: Sequence[Entry], most: float) -> None:
    """Fails if a model's main score is further below the first one's."""
    first = entries[0]
    for entry in entries[1:]:
        sides = _sides(entry, first)
        if not sides:
            raise UserError("--max_score_drop needs scores on the same rows. Give --dev_file.")
        drop = regressions.largest_drop(*sides)
        if not drop <= most + 1e-9:
            raise UserError(
                f"{entry.name} is worse than {first.name} by {drop:.3f} in "
                f"{sides[0].evaluation.rows.name}, and --max_score_drop allows {most:g}."
            )


def _sides(*entries: Entry) -> list[regressions.Side]:
    """None unless they were scored alike, on the same rows."""
    sides = [regressions.Side(e.evaluation, e.details) for e in entries if e.evaluation]
    kinds = {(side.evaluation.data, side.evaluation.rows.name) for side in sides}
    return sides if len(sides) == len(entries) and len(kinds) == 1 else []


def _scores(evaluation: RunScores | None) -> dict[str, str]:
    if not evaluation:
        return {}
    _, scores, rows = evaluation
    shown = {name: f"{value:.3f}" for name, value in scores.items()}
    return {"rows scored": f"{len(rows.values):,}", **shown, rows.name: str(noise.estimate(rows))}


def _verdict(entry: Entry, first: Entry, tests: int) -> str:
    """Each of the `tests` gives luck a chance, so their number multiplies the p-value."""
    sides = _sides(entry, first)
    if not sides:
        return (
            f"{entry.name} and {first.name} were not scored alike on the same rows, so they "
            "cannot be compared. Give --dev_file."
        )
    own, other = (side.evaluation for side in sides)
    found = noise.difference(own.rows, other.rows)
    found = found._replace(p_value=min(1, found.p_value * tests))  # Bonferroni's correction.
    change = own.rows.values.mean() - other.rows.values.mean()
    verdict = found.verdict
    if verdict != "within noise":
        verdict += " by more than noise"
    return (
        f"{entry.name} against {first.name}: {own.rows.name} {change:+.3f}, which is {verdict} "
        f"(p = {found.p_value:.2g})."
    )
