"""An output folder in training: the weights that it starts from, saving, and resuming."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, Self

import numpy as np
from absl import logging

from bert_tf import storage
from bert_tf.checkpoints.folder import open_weights
from bert_tf.checkpoints.learned_rows import LearnedRows
from bert_tf.checkpoints.locate import checkpoints_in, newest_checkpoint
from bert_tf.checkpoints.metadata import METADATA, Metadata, RunRecord, TaskRecord
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.checkpoints.tensors import restore
from bert_tf.checkpoints.tf1 import bundle
from bert_tf.checkpoints.tokenizers import stored_tokenizers
from bert_tf.errors import UserError
from bert_tf.runtime.devices import Devices
from bert_tf.runtime.runner import run_training
from bert_tf.training import loop
from bert_tf.training.history import HISTORY, History
from bert_tf.training.options import Schedule, TrainOptions
from bert_tf.training.recipes.stopping import Stopping
from bert_tf.training.resume_checks import differences, run_differences
from bert_tf.training.run_folder import RunFolder
from bert_tf.training.trainer import Trainer

Evaluate = Callable[[], loop.Scores]


@dataclasses.dataclass
class Run:
    files: RunFolder
    weights: SavedWeights  # The weights to start from: the folder's newest, if it has any.
    resumes: bool
    metadata: Metadata  # As the folder holds it now.
    history: History
    step: int  # The step that the folder has reached.
    overwrites: bool = False
    watch: Callable[[History], None] | None = None  # Called after each evaluation.
    # The weights of step 0. A resumed run has them only if --init_checkpoint names them.
    initial: SavedWeights | None = None
    # The rows that the model will have learned at the end. By default, those of `weights`.
    learned: LearnedRows | None = None
    # The rows that `initial` had learned.
    learned_at_start: LearnedRows = dataclasses.field(default_factory=LearnedRows)
    is_own_start: bool = False  # Whether --init_checkpoint names the run that is resumed.
    scratch: Sequence[str] = ()  # Folders that the data pipeline fills as the run goes.
    provenance: dict[str, Any] | None = None  # For the model to store.

    @classmethod
    def open(
        cls,
        files: RunFolder,
        model: ModelOptions,
        trains: bool,
        overwrite: bool = False,
        config_changes: Mapping[str, Any] | None = None,
        opened: SavedWeights | None = None,
    ) -> Self:
        """`opened` are the weights that `model` names, if the caller has them."""

        def changed(weights: SavedWeights) -> SavedWeights:
            config = dataclasses.replace(weights.config, **config_changes or {})
            return dataclasses.replace(weights, config=config)

        folder = files.path
        if overwrite:
            if not trains:
                raise UserError("--overwrite is for training afresh. Drop it, or add --do_train.")
            files.require_clearable()
        if overwrite or not files.is_named or not newest_checkpoint(folder):
            weights = changed(opened or open_weights(model))
            return cls(files, weights, False, Metadata(), History(), 0, overwrite, initial=weights)
        if files.changes_model:  # These two are read here, so they are part of the run.
            files.adopt(["checkpoint", METADATA])
        metadata = Metadata.read(folder) or Metadata()
        initial = None
        own = folder
        if model.init_checkpoint and not is_inside(model.init_checkpoint, folder):
            initial = opened or open_weights(model)
        if trains and metadata.run and metadata.run.best_metric:
            own = checkpoints_in(folder)[-1]  # The folder's model is its best, not its last.
        weights = changed(open_weights(dataclasses.replace(model, init_checkpoint=own), initial))
        history = History.read(folder, until=weights.step if trains else math.inf)
        run = cls(files, weights, True, metadata, history, weights.step, initial=initial)
        run.is_own_start = bool(model.init_checkpoint and not initial)
        if initial and metadata.run:
            recorded = metadata.run.initial_weights
            if initial.fingerprint_like(recorded) != recorded:
                run.refuse(f"that did not start from {model.init_checkpoint}")
        if metadata.task and (model.non_default().keys() - {"init_checkpoint"} or config_changes):
            stored = open_weights(ModelOptions(init_checkpoint=folder))
            run.refuse_any(differences(_identity(stored), _identity(weights)))
        return run

    @property
    def folder(self) -> str:
        return self.files.path

    @property
    def stored_provenance(self) -> dict[str, Any] | None:
        """That of the folder's model; or, if it has none, of the model that is evaluated."""
        return self.metadata.provenance or self.weights.metadata.provenance

    def from_start(self) -> "Run":
        """As it was at step 0, for a model that is fitted beside it and never stored."""
        if not self.initial:
            raise UserError("This run needs the model that it starts from. Give --init_checkpoint.")
        return dataclasses.replace(self, weights=self.initial, resumes=False)

    def require_room(self) -> None:
        """Refuses, before the slow work, a folder where saving would replace someone's file."""
        self.files.require_room_for(self.weights)
        self.files.require_free(HISTORY)

    @property
    def records_its_options(self) -> bool:
        """The folders of Google's code do not, nor do all of format version 1."""
        return bool(self.metadata.run and self.metadata.run.options is not None)

    def check_resumable(self, wanted: Metadata) -> None:
        self.refuse_any(run_differences(self.metadata, wanted))
        if self.resumes and self.metadata.run and not self.records_its_options:
            logging.warning("%s does not record its flags. Give the same ones.", self.folder)

    def refuse_any(self, found: Sequence[str]) -> None:
        if found:
            self.refuse(f"with other {'; '.join(found)}")

    def refuse(self, difference: str) -> NoReturn:
        if self.is_own_start:  # --overwrite would be refused.
            raise UserError(
                f"{self.folder} holds a run {difference}. To build on it, use a new --output_dir."
            )
        raise UserError(
            f"{self.folder} holds a run {difference}. Add --overwrite to start afresh, or use a "
            f"new --output_dir; to build on this run, add --init_checkpoint={self.folder} there."
        )

    def catch_up(
        self, schedule: Schedule, evaluate: Evaluate, stopping: Stopping, writes: bool
    ) -> None:
        """Does what a kill may have cut off after the last save: evaluate, and name the best."""
        if schedule.evaluates_at(self.step) and self.step not in self.history.scores:
            self.history.scores[self.step] = evaluate()
        if writes:
            self.files.check_lock()
            self.history.write(self.files)
            bundle.list_steps(self.files, self.step, stopping.best(self.history), self._keeping)

    @property
    def _keeping(self) -> bundle.Keeping:
        return bundle.Keeping(**((self.metadata.run and self.metadata.run.keeps) or {}))

    def _keeps(self, options: TrainOptions) -> dict[str, Any] | None:
        """A run remembers what to keep, so that resuming it without the flags deletes nothing."""
        newest, milestones = self._keeping
        if options.keep_checkpoint_max is not None:
            newest = options.keep_checkpoint_max
        milestones = tuple(sorted({*milestones, *filter(None, [options.milestone_steps])}))
        keeping = bundle.Keeping(newest, milestones)
        return None if keeping == bundle.Keeping() else keeping._asdict()

    def has_steps_left(self, schedule: Schedule, more_flag: str) -> bool:
        has_time = not schedule.seconds or self.history.seconds < schedule.seconds
        has_steps = has_time and self.step < schedule.steps
        if not has_steps:
            logging.warning(
                f"{self.folder} is already at step {self.step}, so nothing is left to train. To go "
                f"on, raise --{more_flag}, or use a new --output_dir with "
                f"--init_checkpoint={self.folder}."
            )
        return has_steps

    def store(self, metadata: Metadata) -> None:
        self.files.check_lock()
        self.files.store(self.weights, metadata)
        self.metadata = metadata

    def trained_model(self, model: ModelOptions) -> ModelOptions:
        """The options that open the run's result: its folder, or else `model` as it was."""
        if not self.step:
            return model
        own = ModelOptions() if self.metadata.task else model
        return dataclasses.replace(own, init_checkpoint=self.folder)

    def keep(
        self, weights: Mapping[str, Any], task: TaskRecord, record: RunRecord, devices: Devices
    ) -> None:
        """Stores a model that was fitted in one go, as step 1."""
        state = {**devices.fetch(weights), "global_step": np.int64(1)}
        if devices.writes:
            self._begin(task, self._completed(record))
            self.history.write(self.files)
            bundle.write(bundle.step_prefix(self.folder, 1), state, self.files)
            bundle.list_steps(self.files, 1, None, self._keeping)
        self.step = 1
        devices.wait_for_all()

    def _begin(self, task: TaskRecord, record: RunRecord) -> None:
        if self.overwrites:
            self.files.check_lock()
            self.files.clear_run()
        self.store(Metadata(task, record, provenance=self.provenance))

    def _completed(self, record: RunRecord) -> RunRecord:
        if self.resumes:
            initial = self.metadata.run.initial_weights if self.metadata.run else None
        else:
            initial = (self.initial or self.weights).fingerprint
        learned = self.learned or LearnedRows.of(self.weights.metadata)
        stored = learned.as_stored() if learned.is_worth_storing else None
        return dataclasses.replace(record, initial_weights=initial, learned=stored)

    def train(
        self, trainer: Trainer, record: RunRecord, evaluate: Evaluate | None, stopping: Stopping
    ) -> None:
        record = dataclasses.replace(self._completed(record), keeps=self._keeps(trainer.options))
        if trainer.options.profile_steps:
            self._check_profile(trainer.options.profiled_steps, trainer.schedule)
        work = functools.partial(self._train, trainer, record, evaluate, stopping)
        with trainer.devices.releasing_graphs():
            run_training(work, trainer.steps, trainer.model, trainer.devices)

    def _check_profile(self, profiled: range, schedule: Schedule) -> None:
        if profiled.start >= schedule.steps:
            raise UserError(f"The run has {schedule.steps:,} steps. Lower --profile_steps.")
        self.files.require_free(loop.PROFILE)

    def _train(
        self, trainer: Trainer, record: RunRecord, evaluate: Evaluate | None, stopping: Stopping
    ) -> None:
        devices = trainer.devices
        history = self.history
        saved = {self.step}
        if not devices.agree_on(self.step):
            raise UserError(
                f"The workers see different steps in {self.folder}. Put it on shared storage."
            )
        if self.resumes:
            stored = self.weights.tensors
            restore(trainer.state_to_resume(stored), stored, self.weights.origin)
            logging.info("Resuming at step %d.", self.step)
        if devices.writes:
            self._begin(trainer.objective.record(), record)
            for name in self.scratch:
                self.files.claim(name)

        def save(step: int) -> None:
            state = None if step in saved else devices.fetch(trainer.state())
            saved.add(step)
            if devices.writes:
                self.files.check_lock()
                history.write(self.files)
                if state:
                    bundle.write(bundle.step_prefix(self.folder, step), state, self.files)
                bundle.list_steps(self.files, step, stopping.best(history), self._keeping)

        def score(step: int) -> loop.Scores:
            history.scores[step] = evaluate() if evaluate else {}
            if step in (*saved, stopping.best(history)) or stopping.is_over(history):
                save(step)
            if self.watch:
                self.watch(history)
            return history.scores[step]

        is_over = functools.partial(stopping.is_over, history)
        loop.train(trainer, self.files, history, save, score if evaluate else None, is_over)
        self.step = int(trainer.global_step.numpy())
        devices.wait_for_all()


def _identity(weights: SavedWeights) -> dict[str, Any]:
    identity = weights.config.to_dict()
    identity.pop("classifier_dropout", None)  # Only a default for the task, which is compared.
    if weights.tokenizer:
        identity = stored_tokenizers.identity(weights.tokenizer) | identity
    return identity


def is_inside(path: str, folder: str) -> bool:
    """Whether a model's name leads to this folder, or to a file in it."""
    path = storage.real_path(path)
    return storage.real_path(folder) in (path, os.path.dirname(path))
