"""What a report is made from."""

import dataclasses
import functools
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from bert_tf.checkpoints.fingerprints import digest_of
from bert_tf.model.config import BertConfig
from bert_tf.reports import baselines
from bert_tf.reports.gain import Gain
from bert_tf.tasks import baseline
from bert_tf.tasks.encoding import Sizes, encode
from bert_tf.tasks.recorded import RecordedText
from bert_tf.tasks.review import Review
from bert_tf.tasks.table import scoring_of
from bert_tf.tasks.task import Answered, Arrays, Examples, Task
from bert_tf.training.command_line import CommandLine
from bert_tf.training.evaluator import Evaluator
from bert_tf.training.history import History
from bert_tf.training.job import Job
from bert_tf.training.run import is_inside
from bert_tf.tuning.folds import CrossValidation
from bert_tf.tuning.selected import Selected

_SAMPLE = 300  # This many of the training rows are scored.
_ROLES = {"cross_validation": "Folds", "dev": "Dev", "test": "Test"}


class Scored(NamedTuple):
    """Scores, and the rows behind them."""

    role: str
    source: str
    scores: Mapping[str, float]
    size: str = ""  # The number of rows, with its unit.
    rows: int = 0
    learned: int = 0  # How many of them the model has learned.


class Outcome(NamedTuple):
    """What a fine-tuning command has found, before any of it is written."""

    model: Evaluator
    step: int
    answered: Mapping[str, Answered]  # Under "dev" and "test", if they were run.
    dev_scores: dict[str, float]
    initial_scores: dict[str, float]  # On dev, of the model that the run started from.
    sample: Scored | None
    crossed: CrossValidation | None
    selected: Selected | None


@dataclasses.dataclass(frozen=True)
class Judged:
    """Labelled rows with their answers: of the folds, of dev, or of test."""

    task: Task
    examples: Examples
    answers: Arrays
    scores: Mapping[str, float]
    learned: int = 0  # How many of the rows the model has learned.

    @classmethod
    def of(
        cls, job: Job, task: Task, examples: Examples, answers: Arrays, scores: Mapping[str, float]
    ) -> Self:
        named = {name.removeprefix("eval_"): v for name, v in scores.items() if name != "loss"}
        return cls(task, examples, answers, named, job.learned_count(examples))

    @functools.cached_property
    def review(self) -> Review:
        return scoring_of(self.task).review(self.examples, self.answers)


class TrainingFacts(NamedTuple):
    """How the model was fine-tuned, which is what advice starts from."""

    learning_rate: float
    epochs: float
    class_counts: Mapping[str, int] = {}
    sample: Scored | None = None  # The model's scores on its own training rows.
    has_texts: bool = True  # Rather than records.
    can_repeat: bool = True  # Whether the command names all its data, and the model to start from.
    can_hold_out: bool = True  # Whether train has rows that the starting model has not learned.
    method: str = "fine_tuning"


class Gap(NamedTuple):
    """A hidden token, and the model's guesses at it."""

    left: str
    right: str
    true: str
    before: str  # Empty if the first weights were not asked.
    after: str


class PretrainingFacts(NamedTuple):
    is_new: bool  # Whether the run started from random weights.
    has_recipe: bool
    learning_rate: float
    passes: float
    scores: Mapping[str, float]  # All the lines of `eval_results.txt`.
    held_out_losses: Mapping[int, float]  # At [MASK], by step, all on the same records.
    gaps: Sequence[Gap]
    gain: Gain | None = None


@dataclasses.dataclass(frozen=True)
class Facts:
    command: CommandLine
    history: History  # Empty for an evaluation alone.
    step: int  # The step of the model that is scored.
    dev: Scored | None = None
    test: Scored | None = None
    folds: Scored | None = None
    is_about_test: bool = False
    summary: str = ""
    evaluated: str | None = None  # For an evaluation alone, a name for its rows.
    pretraining: PretrainingFacts | None = None
    # Only fine-tuning has the rest.
    config: BertConfig | None = None
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # The task's.
    metric: str = ""  # The task's main one.
    unit: str = "rows"
    counts: Mapping[str, int] = dataclasses.field(default_factory=dict)  # Rows by split.
    sizes: Mapping[str, Sizes] = dataclasses.field(default_factory=dict)
    max_input_length: int | None = None
    review: Review | None = None
    training: TrainingFacts | None = None
    learned_dev_rows: int | None = None  # Unless it is 0, the dev rows are not held out.
    knows_learned_rows: bool = True
    tuned_on_dev: Sequence[str] = ()  # The scores that rest on what was fitted to those rows.
    tuning_notes: Sequence[str] = ()
    standings: baselines.Standings | None = None
    crossed: CrossValidation | None = None
    selected: Selected | None = None

    @property
    def main(self) -> Scored | None:
        """The rows that the summary, the review and the standings are about."""
        return self.test if self.is_about_test else self.dev or self.folds


def score_sample(job: Job, model: Evaluator) -> Scored | None:
    """These scores show whether the model has learned its own rows."""
    task = model.task
    train = job.splits["train"]
    if scoring_of(task).answers_untrained:  # A search among fewer rows is easier.
        return None
    rows = baseline.sample(train.examples, _SAMPLE)
    sample = train._replace(examples=rows, windows=encode(task, job.tokenizer, rows))
    scores = scoring_of(task).score(rows, model.answer(sample).answers)
    # How well its probabilities fit rows that it has learned means nothing.
    main = {name: scores[name] for name in scoring_of(task).metrics}
    return _scored("Training sample", task, rows, main)


def gather(job: Job, outcome: Outcome, judged: Mapping[str, Judged]) -> Facts:
    """The facts of a fine-tuning command. `judged` has some of the keys of `_ROLES`."""
    options = job.options
    run = job.run
    splits = job.splits
    task = outcome.model.task
    scoring = scoring_of(task)
    command = options.command
    if run.resumes and options.trains and not run.records_its_options:  # Nothing was left to train.
        command = CommandLine(note="The folder does not record the flags that it was trained with.")

    dev = judged.get("dev")
    roles = [role for role in reversed(_ROLES) if role in judged]
    if roles[:1] == ["test"] and judged["test"].learned and (options.trains or dev):
        del roles[0]  # They show only how well the model remembers.
    role, main = (roles[0], judged[roles[0]]) if roles else ("", None)
    history = run.history
    evaluated = None
    if outcome.initial_scores:  # Only for the report: no checkpoint has this step.
        history = dataclasses.replace(history, scores={0: outcome.initial_scores} | history.scores)
    has_other_dev = dev and not is_of_training(history, outcome.step, outcome.dev_scores)
    if main and (has_other_dev or not options.trains):
        history = History()
        evaluated = name_of(source_of(main.examples), digest_of(main.examples))

    scored = {
        name: _scored(_ROLES[name], task, one.examples, one.scores, one.learned)
        for name, one in judged.items()
    }
    review = main.review if main else None
    record = run.metadata.run or run.weights.metadata.run
    tuned = dev.scores if dev and record and record.tuned_on == digest_of(dev.examples) else {}
    return Facts(
        command=command,
        history=history,
        step=outcome.step,
        dev=scored.get("dev"),
        test=scored.get("test"),
        folds=scored.get("cross_validation"),
        is_about_test=role == "test",
        summary=review.summary if review else "",
        evaluated=evaluated,
        config=run.weights.config,
        settings=task.record().settings,
        metric=scoring.metrics[0],
        unit=scoring.unit,
        counts={name: len(split.examples) for name, split in splits.items()},
        sizes={name: split.sizes for name, split in splits.items()},
        max_input_length=task.max_input_length,
        review=review,
        training=_training(job, command, outcome.sample) if options.trains else None,
        learned_dev_rows=dev.learned if dev else None,
        knows_learned_rows=_knows_learned_rows(job),
        tuned_on_dev=list(filter(scoring.rests_on_calibration, tuned)),
        tuning_notes=scoring.calibration_notes(),
        standings=_standings(job, outcome, role, main) if main else None,
        crossed=outcome.crossed,
        selected=outcome.selected,
    )


def _knows_learned_rows(job: Job) -> bool:
    return job.run.learned is None or job.run.learned.is_complete


def _standings(job: Job, outcome: Outcome, role: str, main: Judged) -> baselines.Standings | None:
    task, crossed = main.task, outcome.crossed
    if crossed and role == "cross_validation":
        return baselines.rank(task, crossed.examples, crossed.answers, crossed.baselines)
    train = job.splits.get("train")
    if not train:
        return None
    rivals = scoring_of(task).baselines(train.examples, main.examples)
    is_known = _knows_learned_rows(job)
    return baselines.rank(task, main.examples, main.answers, rivals, main.learned, is_known)


def _training(job: Job, command: CommandLine, sample: Scored | None) -> TrainingFacts:
    train = job.splits["train"]
    was_learned = job.run.learned_at_start.among(train.examples, job.task.what_is_learned)
    return TrainingFacts(
        learning_rate=job.options.training.train.learning_rate,
        epochs=job.options.training.epochs.num_train_epochs,
        class_counts=scoring_of(job.task).class_counts(train.windows),
        sample=sample,
        has_texts=not isinstance(train.examples[0].text, RecordedText),
        can_repeat=_can_repeat(command, job.run.folder),
        can_hold_out=_knows_learned_rows(job) and not was_learned.all(),
        method=job.options.recipes.method.method,
    )


def is_of_training(history: History, step: int, scores: Mapping[str, float]) -> bool:
    """False if a finished run has been given other dev rows than those of its curves."""
    name = "eval_loss" if "eval_loss" in scores else "loss"
    logged = history.scores.get(step, scores)[name]
    return math.isclose(logged, scores[name], rel_tol=1e-3, abs_tol=1e-6)


def name_of(file: str, digest: str) -> str:
    """A name for an evaluation's report. Files of one name but other rows get different ones."""
    stem = os.path.basename(file).partition(".")[0]
    return f"{''.join(c for c in stem if c.isalnum() or c in '-_')[:40]}-{digest[:6]}"


def source_of(examples: Examples) -> str:
    """Their file; or, with a folder for each class, the folder above those."""
    first, last = examples[0].file, examples[-1].file
    return first if first == last else os.path.dirname(os.path.dirname(first))


def _scored(
    role: str, task: Task, examples: Examples, scores: Mapping[str, float], learned: int = 0
) -> Scored:
    size = f"{len(examples):,} {scoring_of(task).unit}"
    if learned:
        size += f" ({learned:,} also in training)"
    # In eval_results.txt, `loss` is another figure: the mean over the batches.
    named = {"eval_loss" if name == "loss" else name: value for name, value in scores.items()}
    return Scored(role, source_of(examples), named, size, len(examples), learned)


def _can_repeat(command: CommandLine, folder: str) -> bool:
    flags = command.flags
    start = flags.get("init_checkpoint") or flags.get("teacher") or flags.get("bert_config_file")
    has_start = not is_inside(start, folder) if start else flags.get("recipe") == "auto"
    return bool(has_start and command.has_all_data)
