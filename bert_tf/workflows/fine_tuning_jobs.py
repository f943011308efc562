"""The options of the commands that learn from labels, checked before TensorFlow loads."""

import dataclasses
from typing import ClassVar

from bert_tf import storage
from bert_tf.data import splits
from bert_tf.data.options import FileOptions, QuestionOptions, TableOptions
from bert_tf.errors import UserError
from bert_tf.inference.options import DeviceOptions
from bert_tf.model.options import ModelOptions
from bert_tf.options import Options
from bert_tf.serving.options import ExportOptions
from bert_tf.tasks.options import ClassifierOptions, LabelOptions, SquadOptions
from bert_tf.training.options import EpochOptions, TrainOptions
from bert_tf.training.recipes.options import (
    DistillationOptions,
    ImbalanceOptions,
    RateOptions,
    RegularOptions,
    StoppingOptions,
)
from bert_tf.workflows.jobs import Job
from bert_tf.workflows.options import PredictOptions, RunOptions


@dataclasses.dataclass(frozen=True)
class FineTuneJob(Job):
    epochs_count_examples: ClassVar[bool] = False  # Rather than their windows.
    run: RunOptions
    prediction: PredictOptions
    model: ModelOptions
    train: TrainOptions
    epochs: EpochOptions
    rates: RateOptions
    regular: RegularOptions
    stopping: StoppingOptions
    distillation: DistillationOptions
    export: ExportOptions
    devices: DeviceOptions

    @classmethod
    def groups(cls) -> dict[str, type[Options]]:
        """A command's own groups come right after the model."""
        groups, shared = list(super().groups().items()), len(dataclasses.fields(FineTuneJob))
        return dict(groups[:3] + groups[shared:] + groups[3:shared])

    def __post_init__(self) -> None:
        if not (self.trains or self.evaluates or self.predicts):
            raise UserError("There is nothing to do. Give --do_train, --do_eval or --do_predict.")
        if self.trains and not self.run.output_dir:
            raise UserError("--output_dir is required for training. Name a new folder.")

    def _asks(self, flag: str, *files: str) -> bool:
        """With no --do_* flag at all, naming a file asks for its step."""
        given = self.given().keys()
        any_flag = given & {"do_train", "do_eval", "do_predict"}
        return flag in given if any_flag else bool(given & set(files))

    @property
    def trains(self) -> bool:
        return self._asks("do_train", "train_file")

    @property
    def evaluates(self) -> bool:
        return self._asks("do_eval", "dev_file", "dev_fraction")

    @property
    def predicts(self) -> bool:
        return self._asks("do_predict", "test_file", "predict_file")

    # A command that lacks these groups of options has their defaults.

    @property
    def rare_classes(self) -> ImbalanceOptions:
        return ImbalanceOptions.pick(self.given())

    @property
    def columns(self) -> TableOptions:
        return TableOptions.pick(self.given())

    @property
    def dev_fraction(self) -> float:
        return self.given().get("dev_fraction", 0.0)


@dataclasses.dataclass(frozen=True)
class _TableJob(FineTuneJob):
    files: FileOptions
    table: TableOptions

    def splits(self) -> list[str]:
        """The data that the job reads. Training evaluates each epoch if it has a dev file."""
        has_dev = bool(splits.find_split("dev", self.files))
        holds_out = bool(self.dev_fraction) and not has_dev
        wanted = {
            "train": self.trains or (self.evaluates and holds_out),
            "dev": (self.evaluates and not holds_out) or (self.trains and has_dev),
            "test": self.predicts,
        }
        return [split for split, is_wanted in wanted.items() if is_wanted]

    def check_files(self) -> None:
        if not storage.is_remote(self.files.data_dir or ""):
            for split in self.splits():
                splits.require_split(split, self.files)


@dataclasses.dataclass(frozen=True)
class ClassifierJob(_TableJob):
    command = "run_classifier"
    task: ClassifierOptions
    imbalance: ImbalanceOptions


@dataclasses.dataclass(frozen=True)
class TaggerJob(_TableJob):
    command = "run_tagger"
    task: LabelOptions

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.files.task_name:
            raise UserError("--task_name is for run_classifier. Give --data_dir or the files.")


@dataclasses.dataclass(frozen=True)
class SquadJob(FineTuneJob):
    command = "run_squad"
    epochs_count_examples = True  # As in the original.
    files: QuestionOptions
    task: SquadOptions

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.trains and not self.files.train_file:
            raise UserError("--do_train needs --train_file.")
        if (self.evaluates or self.stopping.given()) and not self.files.predict_file:
            raise UserError("Predicting, evaluating and stopping early need --predict_file.")
        if self.regular.head_dropout is not None:
            raise UserError("SQuAD's head has no dropout. Use --encoder_dropout.")

    @property
    def evaluates(self) -> bool:
        return self.run.do_eval or self.predicts
