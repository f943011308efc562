"""The auto recipe on few rows: candidates are cross-validated, and the best learns from all rows.

The cheap ones go first. One that trains gets a fold at a time, while it may win and there is time.
"""

import dataclasses
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from absl import logging

from bert_tf.checkpoints.folder import open_weights
from bert_tf.checkpoints.learned_rows import LearnedRows, keys_of
from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.errors import Interrupted, UserError
from bert_tf.outputs import Folder
from bert_tf.quiet import without_log
from bert_tf.runtime.devices import connect_unannounced
from bert_tf.tasks.review import readable
from bert_tf.tasks.scoring import Calibration
from bert_tf.tasks.table import fitting_of, scoring_of
from bert_tf.tasks.task import Examples, Task
from bert_tf.training.calibration import asked_for
from bert_tf.training.job import Job, Start
from bert_tf.training.loop import Diverged
from bert_tf.training.options import FineTuneOptions
from bert_tf.training.recipes.options import MethodOptions
from bert_tf.training.train import open_run, prepare, task_flags
from bert_tf.tuning import folds
from bert_tf.tuning.allowance import A_FIT, Allowance
from bert_tf.tuning.auto import Values
from bert_tf.tuning.candidates import Candidate, Lead
from bert_tf.tuning.selected import CANDIDATES, OUTPUTS, Entry, Selected

SCRATCH = "candidate"  # The folder of the fold that is being trained.
NAMES = CANDIDATES, OUTPUTS, SCRATCH
MOST_ROWS = 5000  # With more, fine-tuning nearly always wins, and a tenth can be spared for dev.
MOST_LABELS = 1000
FEWEST_TO_HOLD_OUT = 10
FOLDS = 5
_FEWEST_FOLDS = 2  # Each is calibrated on the other.
_ENOUGH_ROWS = 300  # To calibrate on.
_PENALTIES = 1.0, 10.0  # Beside the default one.
_FEWEST_EPOCHS = 2
# The share of a frozen model's mistakes that is usually left.
_WITH_MORE_ROWS = 0.9
_AFTER_TUNING = 0.85
# The flags that the auto recipe gives, from those of a candidate; for these rows and this model.
BuildOptions = Callable[[Values, Mapping[str, Examples], SavedWeights], FineTuneOptions]


def seconds_to_measure(seconds: float) -> float:
    """For a candidate whose training on all rows takes so long, that included."""
    return seconds * (1 + _FEWEST_FOLDS * (FOLDS - 1) / FOLDS)


def frozen_flags(model: str, fold_count: int) -> dict[str, Any]:
    flags = {"init_checkpoint": model, "method": "frozen", "dev_fraction": 0.0}
    return flags | ({"folds": fold_count} if fold_count else {})


def forget(folder: Folder) -> None:
    """For a run that begins without a search, where one was stopped before its winner had begun."""
    for name in NAMES:
        folder.remove(name)


def never_held_out(task: Task, train: Examples) -> LearnedRows:
    """The rows that are the only text of a class. No model could answer them without them."""
    keys = keys_of(train, task.what_is_learned)
    texts: dict[str, set[int]] = {}
    for example, key in zip(train, keys.tolist(), strict=True):
        for name in () if example.is_made else task.classes_of(example):
            texts.setdefault(name, set()).add(key)
    return LearnedRows(np.array([min(own) for own in texts.values() if len(own) == 1], keys.dtype))


@dataclasses.dataclass(frozen=True)
class Selection:
    """What to search among."""

    models: Mapping[str, float]  # Each with its usual mistakes. The job starts from the first.
    has_good_vectors: bool  # Whether a linear head on the first one is usually a fair model.
    typed: Values
    build_options: BuildOptions

    def run(self, job: Job) -> tuple[Selected, FineTuneOptions, Start]:
        """The winner's options and start. The folder is cleared if the options overwrite it."""
        search = _Search(self, job)
        winner = search.winner()
        selected = search.record(winner)
        start = search.starts[winner.model]
        assert start.weights
        examples = {name: split.examples for name, split in job.splits.items()}
        options = self.build_options(winner.flags, examples, start.weights)
        if options.run.overwrite:  # Training must not clear the folder again.
            job.run.files.check_lock()
            job.run.files.clear_run()
            options = dataclasses.replace(
                options, run=dataclasses.replace(options.run, overwrite=False)
            )
        selected.write(job.run.files)
        return selected, options, start


class _Search:
    def __init__(self, selection: Selection, job: Job) -> None:
        self._selection = selection
        self._typed = selection.typed
        self._first = job
        self._examples = {
            name: job.splits[name].examples
            for name in ("train", "unlabelled")
            if name in job.splits
        }
        train = self._examples["train"]
        self._time = Allowance(self._typed.get("time_budget"), len(train))
        self._folds = job.options.recipes.repeats.folds or 0
        self._fewest_folds = self._folds if "folds" in self._typed else _FEWEST_FOLDS
        self._assigned = np.zeros((2, 0), int)
        if self._folds:
            kept = job.run.learned_at_start | never_held_out(job.task, train)
            with without_log():
                self._assigned = folds.assign(train, self._folds, job.task.what_is_learned, kept)
        self.starts = {next(iter(selection.models)): job.start}
        self._jobs: dict[str, Job] = {}  # Each model's, frozen.
        self._tried: list[Candidate] = []

    def winner(self) -> Candidate:
        if self._folds:
            logging.info(f"Trying candidates in {self._folds} folds, for {self._time}.")
        else:
            logging.info(
                "There are too few rows to compare candidates, so the usual best is taken."
            )
        frozen = self._frozen()
        best = frozen[0]
        for candidate in frozen[1:]:
            best = candidate if Lead.of(candidate, best).wins else best
        place = frozen.index(best)
        best = frozen[place] = self._with_more_rows(best)
        if not self._folds or "method" in self._typed:
            return best
        return self._tuned(frozen, best)

    def _tuned(self, frozen: list[Candidate], best: Candidate) -> Candidate:
        """The best of all. `frozen` has each model's best, from the smallest on."""
        has_good_vectors, task = self._selection.has_good_vectors, self._first.task
        share = _AFTER_TUNING if has_good_vectors else _AFTER_TUNING**2

        def tuned(candidate: Candidate, method: str) -> Candidate:
            return candidate.varied(share, method=method, self_training=None)

        up_to_best = frozen[: frozen.index(best) + 1]
        if fitting_of(task).has_one_class_a_row and not task.takes_pairs:
            for model in reversed(up_to_best):  # The largest that there is time for.
                contrastive = tuned(model, "contrastive")
                best = self._race(contrastive, best)
                if contrastive.held_out:
                    break
        small = tuned(frozen[0], "head_first")
        best = self._race(small, best)
        if len(frozen) > 1 and small.held_out and Lead.of(small, frozen[0]).wins:
            larger = up_to_best[-1] if len(up_to_best) > 1 else frozen[-1]
            best = self._race(tuned(larger, "head_first"), best)
        return best

    def record(self, winner: Candidate) -> Selected:
        entries = [
            Entry(
                one.model,
                one.way,
                round(float(one.scores.values.mean()), 6) if one.scores else None,
                len(one.scores.values) if one.scores else 0,
                round(one.seconds, 1),
                one.note,
                one is winner,
            )
            for one in self._tried
        ]
        measure = winner.scores.name if winner.scores else ""
        outputs = [answered.outputs for answered in winner.held_out]
        budget = self._typed.get("time_budget")
        return Selected(winner.flags, budget, measure, entries, self._assigned, outputs)

    def _frozen(self) -> list[Candidate]:
        """The best of each model that is worth its time."""
        found: list[Candidate] = []
        for model, usual in self._selection.models.items():
            candidate = Candidate(frozen_flags(model, self._folds), usual)
            if not self._open(candidate, found):
                self._add(candidate)
                continue
            self._measure_frozen(candidate)
            for penalty in _PENALTIES if self._folds and "head_penalty" not in self._typed else ():
                stronger = candidate.varied(1, head_penalty=penalty)
                if Lead.of(stronger, candidate).may_win:
                    self._measure_frozen(stronger)
                if not Lead.of(stronger, candidate).wins:
                    break
                candidate = stronger
            found.append(candidate)
        return found

    def _open(self, candidate: Candidate, earlier: list[Candidate]) -> bool:
        """Makes its job; or notes why not. The first model is the job's own."""
        if not all(Lead.of(candidate, other).may_win for other in earlier):
            candidate.note = "Not tried: there is too little left to gain."
            return False
        if earlier:
            model = dataclasses.replace(self._first.start.model, init_checkpoint=candidate.model)
            try:
                with self._time.paused():  # A download does not count.
                    self.starts[candidate.model] = Start(model, open_weights(model))
            except UserError as error:
                candidate.note = f"Not tried: {error}"
                return False
        job = self._jobs[candidate.model] = self._job_of(candidate) if earlier else self._first
        candidate.size = job.run.weights.config.weights_in_blocks
        reading = self._seconds_to_read(job, "train")
        if earlier and not self._has_time(candidate, 2 * reading):
            return False
        self._time.count(reading + self._time.to_start(job.run.weights.config, job.devices) / 3)
        return True

    def _with_more_rows(self, best: Candidate) -> Candidate:
        job = self._jobs[best.model]
        fitting = fitting_of(job.task)
        can_help = {
            "label_names_as_rows": bool(fitting.name_rows()),
            "self_training": "unlabelled" in job.splits and fitting.has_one_class_a_row,
        }
        for flag in (flag for flag in can_help if can_help[flag] and flag not in self._typed):
            candidate = best.varied(_WITH_MORE_ROWS, **{flag: True})
            seconds = self._seconds_to_read(job, "unlabelled") if flag == "self_training" else 0
            if not self._has_time(candidate, seconds):
                self._add(candidate)
                continue
            self._time.count(seconds)
            self._measure_frozen(candidate)
            best = candidate if Lead.of(candidate, best).wins else best
        return best

    def _measure_frozen(self, candidate: Candidate) -> None:
        job = self._jobs[candidate.model]
        method = MethodOptions.pick({**self._typed, **candidate.flags})
        recipes = job.options.recipes._replace(method=method)
        job = job._replace(options=dataclasses.replace(job.options, recipes=recipes))
        while len(candidate.held_out) < self._folds:
            self._add_fold(candidate, job)
            self._time.count(A_FIT)
        self._score(candidate, job)
        self._add(candidate)

    def _race(self, candidate: Candidate, best: Candidate) -> Candidate:
        """The better of the two, after as many folds as it takes and as there is time for."""
        if not Lead.of(candidate, best).may_win:
            candidate.note = "Not tried: there is too little left to gain."
        job = None if candidate.note else self._job_in_time(candidate, best)
        while job and len(candidate.held_out) < self._folds:
            self._time.count(candidate.a_fold)
            try:
                self._add_fold(candidate, job)
            except Diverged:
                candidate.note = "Its training diverged."
                break
            self._score(candidate, job)
            if self._is_settled(candidate, best):
                break
        self._add(candidate)
        can_win = len(candidate.held_out) >= self._fewest_folds and not candidate.note
        return candidate if can_win and Lead.of(candidate, best).wins else best

    def _is_settled(self, candidate: Candidate, best: Candidate) -> bool:
        lead, done = Lead.of(candidate, best), len(candidate.held_out)
        if not lead.may_win:
            return True
        if done < self._fewest_folds:
            return False
        has_time = candidate.a_fold + max(candidate.on_all, best.on_all) < self._time.left
        rows = sum(len(part.examples) for part in candidate.held_out)
        is_decided = lead.clearly_wins or done >= len(best.held_out)
        return not has_time or (is_decided and (rows >= _ENOUGH_ROWS or not lead.wins))

    def _job_in_time(self, candidate: Candidate, best: Candidate) -> Job | None:
        """With fewer epochs than the recipe's, if there is no time for those."""
        job = self._job_of(candidate)
        epochs = job.options.training.epochs.num_train_epochs
        config, rows = job.run.weights.config, len(self._examples["train"])
        steps = rows // job.options.training.train.train_batch_size
        texts = 2 if candidate.flags["method"] == "contrastive" else 1
        an_epoch = self._time.to_train(config, steps, texts * _tokens(job, "train"), job.devices)
        fixed = self._time.to_start(config, job.devices) + self._seconds_to_read(job, "train")
        share = 1 - 1 / self._folds

        def needed(epochs: float) -> float:
            measuring = self._fewest_folds * (share * epochs * an_epoch + fixed)
            return measuring + max(epochs * an_epoch + fixed, best.on_all)

        fewest = min(epochs, _FEWEST_EPOCHS)
        if not self._has_time(candidate, needed(fewest)):
            return None
        fitting = (n for n in range(int(epochs), int(fewest), -1) if needed(n) <= self._time.left)
        chosen = next(fitting, fewest)
        candidate.flags = {**candidate.flags, "num_train_epochs": chosen}
        candidate.a_fold = share * chosen * an_epoch + fixed
        candidate.on_all = chosen * an_epoch + fixed
        return job if chosen == epochs else self._job_of(candidate)

    def _job_of(self, candidate: Candidate) -> Job:
        start = self.starts[candidate.model]
        assert start.weights
        with without_log():
            options = self._selection.build_options(candidate.flags, self._examples, start.weights)
            run = open_run(self._first.run.files, options, start)
            devices = connect_unannounced(options.devices, {})
            return prepare(self._examples, task_flags(options, start), options, run, start, devices)

    def _add_fold(self, candidate: Candidate, job: Job) -> None:
        started = time.monotonic()
        job.run.files.remove(SCRATCH)  # A search that was killed has left it.
        try:
            with without_log():
                fold = len(candidate.held_out)
                candidate.held_out.append(folds.answer(job, self._assigned, fold, SCRATCH))
        except Interrupted as stop:
            message = "Stopped. The same command tries the candidates again."
            raise Interrupted(message, stop.signal_number) from None
        finally:
            job.run.files.remove(SCRATCH)
        candidate.seconds += time.monotonic() - started

    def _score(self, candidate: Candidate, job: Job) -> None:
        if candidate.held_out:
            calibration = Calibration(tune_thresholds=asked_for(job.options).tune_thresholds)
            parts = [folds.Fold(answered, {}) for answered in candidate.held_out]
            crossed = folds.pool(job.task, parts, calibration)
            candidate.scores = scoring_of(job.task).row_scores(crossed.examples, crossed.answers)

    def _add(self, candidate: Candidate) -> None:
        self._tried.append(candidate)
        scores, result = candidate.scores, candidate.note
        if scores:
            mean = readable(scores.values.mean())
            result = f"{scores.name} {mean} on {len(scores.values):,} rows. {result}".strip()
        if result:
            logging.info("%s, %s: %s", candidate.model, candidate.way, result)

    def _has_time(self, candidate: Candidate, seconds: float) -> bool:
        if seconds and seconds > self._time.left:
            wanted = self._time.minutes_with(seconds)
            candidate.note = f"Not tried: it needs about --time_budget={wanted}m."
        return not candidate.note

    def _seconds_to_read(self, job: Job, split: str) -> float:
        return self._time.to_read(job.run.weights.config, _tokens(job, split), job.devices)


def _tokens(job: Job, split: str) -> int:
    return len(job.splits[split].windows["input_ids"].values)
