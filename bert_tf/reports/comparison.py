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
from bert_tf.reports import noise
from bert_tf.reports.evaluation import Evaluation
from bert_tf.runtime.devices import connect
from bert_tf.tasks.learned import learned_by
from bert_tf.tasks.table import has_scores, reading_of, resolve_trained, trained_for
from bert_tf.training import held_out

_TIMED_TEXT = "The parcel was due on Monday, but it has still not come, and nobody can tell me why."
_BATCH_SIZE, _TIMINGS = 32, 5


class Entry(NamedTuple):
    name: str
    evaluation: Evaluation | None
    costs: Mapping[str, str]
    settings: Mapping[str, Any]


def examine_all(names: Sequence[str], files: FileOptions, table: TableOptions) -> list[Entry]:
    """On the rows of `files.dev_file` that none has learned, or else as each last scored itself."""
    connect()
    models = [open_weights(ModelOptions(init_checkpoint=name)) for name in names]
    return [_examine(*one, models, files, table) for one in zip(names, models, strict=True)]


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
    model, settings = build_predictor(weights, task, devices), task.record().settings
    if files.dev_file:
        rows = with_stored_columns(
            lambda t: reading_of(task).read("dev", files, t, settings), table, model.columns
        )["dev"]
        task.check_pairs(rows[0].file, rows[0].pair is not None)
        learned = LearnedRows()
        for other in models:
            learned |= learned_by(other, task, {"dev": rows})
        rows = held_out.unlearned(rows, task, learned)
        evaluation: Evaluation | None = Evaluation.of(task, rows, model.answer(rows, _BATCH_SIZE))
    else:
        evaluation = Evaluation.read(name, weights.step)

    size = sum(weight.numpy().nbytes for weight in model.model.named_weights().values())
    costs = {
        "MB of weights": f"{size / 1e6:,.1f}",
        "ms for one sentence": f"{1000 * _seconds(model, 1):,.1f}",
        "sentences a second": f"{_BATCH_SIZE / _seconds(model, _BATCH_SIZE):,.0f}",
    }
    settings = {"task": task.name, **settings, **weights.config.to_dict(), "step": weights.step}
    if run := weights.metadata.run:
        settings |= {"initial weights": run.initial_weights, "training data": run.data}
        unrecorded = {"training flags": "not recorded"}
        settings |= unrecorded if run.options is None else run.options
    return Entry(name, evaluation, costs, settings)


def _seconds(model: Predictor, count: int) -> float:
    examples = [Example(_TIMED_TEXT, _TIMED_TEXT if model.task.takes_pairs else None)] * count

    def once() -> float:
        start = time.perf_counter()
        model.answer(examples, count)
        return time.perf_counter() - start

    once()  # It traces.
    return statistics.median(once() for _ in range(_TIMINGS))


def describe(entries: Sequence[Entry]) -> str:
    def rows(columns: Sequence[Mapping[str, Any]], missing: str) -> list[list[str]]:
        names = dict.fromkeys(name for column in columns for name in column)
        return [[name, *(str(c.get(name, missing)) for c in columns)] for name in names]

    settings = rows([entry.settings for entry in entries], "default")
    table = [
        *rows([_scores(entry.evaluation) for entry in entries], ""),
        *rows([entry.costs for entry in entries], ""),
        *([cell[:40] for cell in row] for row in settings if len(set(row[1:])) > 1),
    ]
    header = ["", *(entry.name for entry in entries)]
    verdicts = (_verdict(entry, entries[0], len(entries) - 1) for entry in entries[1:])
    return "\n".join([tabulate.tabulate(table, header, disable_numparse=True), "", *verdicts])


def _scores(evaluation: Evaluation | None) -> dict[str, str]:
    if not evaluation:
        return {}
    _, scores, rows = evaluation
    shown = {name: f"{value:.3f}" for name, value in scores.items()}
    return {"rows scored": f"{len(rows.values):,}", **shown, rows.name: str(noise.estimate(rows))}


def _verdict(entry: Entry, first: Entry, tests: int) -> str:
    """Several tests give luck several chances, so each must be clearer (Bonferroni)."""
    own, other = entry.evaluation, first.evaluation
    if not (own and other) or (own.data, own.rows.name) != (other.data, other.rows.name):
        return (
            f"{entry.name} and {first.name} were not scored alike on the same rows, so they "
            "cannot be compared. Give --dev_file."
        )
    found = noise.difference(own.rows, other.rows)
    found = found._replace(p_value=min(1, found.p_value * tests))
    change = own.rows.values.mean() - other.rows.values.mean()
    verdict = found.verdict + " by more than noise" * (found.verdict != "within noise")
    return (
        f"{entry.name} against {first.name}: {own.rows.name} {change:+.3f}, which is {verdict} "
        f"(p = {found.p_value:.2g})."
    )
