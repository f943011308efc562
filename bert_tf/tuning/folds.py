"""--folds: each training row is answered by a model that has not learned it."""

import itertools
import random
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from absl import logging

from bert_tf.checkpoints.learned_rows import LearnedRows, TextsOf, keys_of
from bert_tf.errors import UserError
from bert_tf.outputs import Folder
from bert_tf.readers.spool import spooled
from bert_tf.tasks import results
from bert_tf.tasks.scoring import Calibration
from bert_tf.tasks.splits import EncodedSplit
from bert_tf.tasks.table import scoring_of
from bert_tf.tasks.task import Answered, Arrays, Examples, Task
from bert_tf.text.windows import Features, select
from bert_tf.training.calibration import asked_for
from bert_tf.training.head_fit import HeadFit, with_centres
from bert_tf.training.held_out import require_known
from bert_tf.training.job import Job
from bert_tf.training.starting import starting_model
from bert_tf.tuning import subruns


class Fold(NamedTuple):
    held_out: Answered
    baselines: Mapping[str, Arrays]


class CrossValidation(NamedTuple):
    """The held-out rows, by fold and all together."""

    held_out: Sequence[Answered]
    examples: Examples
    answers: Arrays
    baselines: Mapping[str, Arrays]
    by_fold: Mapping[str, Sequence[float]]  # Each of the task's metrics.
    scores: Mapping[str, float]  # Their means; any other score is of all the rows together.

    @property
    def spreads(self) -> dict[str, float]:
        return {name: float(np.std(values, ddof=1)) for name, values in self.by_fold.items()}


def names(count: int) -> list[str]:
    return [f"fold-{number + 1}-of-{count}" for number in range(count)]


def assign(examples: Examples, count: int, texts_of: TextsOf, learned: LearnedRows) -> np.ndarray:
    """[2, rows]: the fold of each row's text, and of the row that it was made from, or its own.

    Each label is dealt out evenly, and equal texts stay together. No seed changes the folds. A row
    that the starting model has `learned` is in none, which is -1.
    """
    require_known(learned, f"--folds={count}", examples[0].file)
    numbers: dict[int, int] = {}  # Of each different text.
    labels: dict[int, str] = {}  # Of those that may be held out.
    texts, origins, origin = [], [], 0
    keys = keys_of(examples, texts_of)
    is_learned = np.isin(keys, learned.keys)
    for example, key, known in zip(examples, keys.tolist(), is_learned, strict=True):
        text = numbers.setdefault(key, len(numbers))
        if not example.is_made:
            origin = text
            if not known:
                labels.setdefault(text, sys.intern(str(example.label)))
        texts.append(text)
        origins.append(origin)
    if len(labels) < count and is_learned.any():
        raise UserError(
            f"--folds={count} needs rows that the starting model has not learned, and "
            f"{examples[0].file} has {len(labels)}. Start from a model that has not seen them."
        )
    if len(labels) < count:
        raise UserError(
            f"--folds={count} is more than the {len(labels)} different texts. Lower it."
        )
    if is_learned.any():
        logging.info(
            f"The starting model has learned {is_learned.sum():,} of the {len(examples):,} rows, "
            "so the folds hold out only the others."
        )
    order = list(labels)
    random.Random(0).shuffle(order)
    order.sort(key=labels.__getitem__)
    folds = np.full(len(numbers), -1)
    folds[order] = np.arange(len(order)) % count
    return folds[np.array([texts, origins])]


def divide(examples: Examples, assigned: np.ndarray, fold: int) -> tuple[Examples, Examples]:
    """The rows to learn, and those held out. A row that `augment` made is never held out."""
    is_held = (assigned == fold).any(axis=0)
    held = (example for example in itertools.compress(examples, is_held) if not example.is_made)
    return spooled(itertools.compress(examples, ~is_held)), spooled(held)


def held_split(job: Job, assigned: np.ndarray, fold: int) -> EncodedSplit:
    """The held-out rows of `divide`, with their windows."""
    examples, windows, sizes = job.splits["train"]
    is_real = np.array([not example.is_made for example in examples])
    is_held = (assigned == fold).any(axis=0) & is_real
    own = select(windows, np.flatnonzero(is_held[windows["example"]]))
    own["example"] = np.unique(own["example"], return_inverse=True)[1]
    return EncodedSplit(spooled(itertools.compress(examples, is_held)), own, sizes)


def assign_rows(job: Job) -> np.ndarray | None:
    """`assign` for the job's training rows, if it has folds."""
    count = job.options.recipes.repeats.folds
    if not count:
        return None
    examples = job.splits["train"].examples
    return assign(examples, count, job.task.what_is_learned, job.run.learned_at_start)


def run(job: Job, assigned: np.ndarray) -> list[Answered]:
    count = job.options.recipes.repeats.folds or 0
    held_out = []
    for number, name in enumerate(names(count)):
        logging.info("Fold %d of %d.", number + 1, count)
        held_out.append(answer(job, assigned, number, name))
    return held_out


def answer(job: Job, assigned: np.ndarray, fold: int, folder: str) -> Answered:
    """Its rows, by a model that is trained on the others in that folder.

    A fold's own rows never choose its step: early stopping goes by the dev rows.
    """
    recipes, whole = job.options.recipes, job.splits["train"]
    held = held_split(job, assigned, fold)
    is_held = (assigned == fold).any(axis=0)
    finds_scope = asked_for(job.options).find_scope

    def train_windows() -> Features:
        return select(whole.windows, np.flatnonzero(~is_held[whole.windows["example"]]))

    if recipes.method.method == "frozen":  # It needs no run of its own.
        from_start = job._replace(run=job.run.from_start())
        fit = HeadFit(from_start, lambda: starting_model(from_start), job.start.vectors)
        return fit.answers(train_windows(), held, finds_scope)
    train, _ = divide(whole.examples, assigned, fold)
    dev = {"dev": job.splits["dev"].examples} if recipes.stopping.non_default() else {}
    model = subruns.train_inside(job, folder, {"train": train, **dev}).model
    if finds_scope:
        model = with_centres(job, model, train_windows())
    return model.answer(held)


def crossed(
    job: Job, task: Task, assigned: np.ndarray, held_out: Sequence[Answered]
) -> CrossValidation | None:
    """Of the first folds, beside the baselines. `task` is that of the job's own trained model."""
    folds = []
    for number, answered in enumerate(held_out):
        train, held = divide(job.splits["train"].examples, assigned, number)
        folds.append(Fold(answered, scoring_of(job.task).baselines(train, held)))
    return pool(task, folds, asked_for(job.options)) if folds else None


def pool(task: Task, folds: Sequence[Fold], calibration: Calibration) -> CrossValidation:
    """Whatever is calibrated is fitted on the other folds, so that the scores are fair."""
    held_out = [fold.held_out for fold in folds]
    answers, scores = [], []
    for number, (examples, windows, outputs, _) in enumerate(held_out):
        others = held_out[:number] + held_out[number + 1 :] or held_out
        own = scoring_of(task).calibrated(others, calibration) if any(calibration) else task
        answers.append(own.decode(outputs, windows, examples))
        scores.append(scoring_of(own).score(examples, answers[-1]))
    examples = spooled(example for part in held_out for example in part.examples)
    by_fold = {name: [float(one[name]) for one in scores] for name in scoring_of(task).metrics}
    means = {name: float(np.mean(values)) for name, values in by_fold.items()}
    baselines = {name: _joined([f.baselines[name] for f in folds]) for name in folds[0].baselines}
    joined = _joined(answers)
    return CrossValidation(
        held_out,
        examples,
        joined,
        baselines,
        by_fold,
        scoring_of(own).score(examples, joined) | means,
    )


def write(folder: Folder, task: Task, crossed: CrossValidation) -> None:
    scores = {**crossed.scores, **{f"{name}_std": v for name, v in crossed.spreads.items()}}
    lines = {f"cv_{name}": value for name, value in scores.items()}
    results.write_lines(folder, results.FOLD_SCORES, lines)
    results.write_suspects(
        folder, scoring_of(task).suspects(crossed.examples, crossed.answers, crossed.baselines)
    )


def _joined(answers: Sequence[Arrays]) -> Arrays:
    return {name: np.concatenate([part[name] for part in answers]) for name in answers[0]}
