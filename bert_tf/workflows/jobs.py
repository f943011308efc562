"""The options of each command, checked together before TensorFlow loads."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

from bert_tf.corpus.options import CorpusOptions, InstanceOptions, ShardOptions, VocabularyOptions
from bert_tf.data import splits
from bert_tf.data.options import DevOptions, FileOptions, PublicTaskOptions, TableOptions
from bert_tf.errors import UserError
from bert_tf.inference.options import DeviceOptions
from bert_tf.model.options import ModelOptions, TrainedModelOptions
from bert_tf.options import Options
from bert_tf.serving.options import ExportOptions, FormatOptions, ServerOptions
from bert_tf.tasks.options import ClassifierOptions, PretrainingOptions
from bert_tf.training.options import EpochOptions, StepOptions, TrainOptions
from bert_tf.workflows.options import PredictOptions, RecordOptions, RunOptions, StreamOptions


@dataclasses.dataclass(frozen=True)
class Job:
    """Groups of options, in the order that `--help` shows them."""

    @classmethod
    def groups(cls) -> dict[str, type[Options]]:
        return {field.name: field.type for field in dataclasses.fields(cls)}  # type: ignore[misc]

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Builds the job from options named as its flags are."""
        known = {f.name for group in cls.groups().values() for f in dataclasses.fields(group)}
        if unknown := sorted(set(values) - known):
            raise UserError(f"Unknown option {unknown[0]}. Options have the names of the flags.")
        return cls(**{name: group.pick(values) for name, group in cls.groups().items()})


@dataclasses.dataclass(frozen=True)
class LoadJob(Job):
    model: TrainedModelOptions
    public: PublicTaskOptions
    task: ClassifierOptions
    devices: DeviceOptions


@dataclasses.dataclass(frozen=True)
class PredictJob(LoadJob):
    stream: StreamOptions
    table: TableOptions


@dataclasses.dataclass(frozen=True)
class ExportJob(Job):
    model: TrainedModelOptions
    export: ExportOptions
    format: FormatOptions
    task: ClassifierOptions
    files: DevOptions
    table: TableOptions

    def __post_init__(self) -> None:
        if not self.export.export_dir:
            raise UserError("--export_dir is required. Name the folder for the versions.")
        if self.format.embedding_only and (self.files.dev_file or self.files.data_dir):
            raise UserError("Embeddings have no score to compare. Drop --dev_file and --data_dir.")


@dataclasses.dataclass(frozen=True)
class ServeJob(Job):
    server: ServerOptions


@dataclasses.dataclass(frozen=True)
class ClassifierJob(Job):
    run: RunOptions
    prediction: PredictOptions
    model: ModelOptions
    files: FileOptions
    table: TableOptions
    task: ClassifierOptions
    train: TrainOptions
    epochs: EpochOptions
    export: ExportOptions
    devices: DeviceOptions

    def __post_init__(self) -> None:
        if not (self.trains or self.evaluates or self.predicts):
            raise UserError("There is nothing to do. Give --do_train, --do_eval or --do_predict.")
        if self.trains and not self.run.output_dir:
            raise UserError("--output_dir is required for training. Name a new folder.")

    def _asks(self, flag: bool, file: str | None) -> bool:
        """With no --do_* flag at all, naming a file asks for its step."""
        any_flag = self.run.do_train or self.run.do_eval or self.prediction.do_predict
        return flag if any_flag else bool(file)

    @property
    def trains(self) -> bool:
        return self._asks(self.run.do_train, self.files.train_file)

    @property
    def evaluates(self) -> bool:
        return self._asks(self.run.do_eval, self.files.dev_file)

    @property
    def predicts(self) -> bool:
        return self._asks(self.prediction.do_predict, self.files.test_file)

    def splits(self) -> list[str]:
        """The data that the job reads. Training evaluates each epoch if it has a dev file."""
        dev = self.evaluates or (self.trains and splits.find_split("dev", self.files))
        wanted = {"train": self.trains, "dev": dev, "test": self.predicts}
        return [split for split, is_wanted in wanted.items() if is_wanted]


@dataclasses.dataclass(frozen=True)
class PretrainingJob(Job):
    run: RunOptions
    model: ModelOptions
    records: RecordOptions
    objective: PretrainingOptions
    train: TrainOptions
    steps: StepOptions
    export: ExportOptions
    devices: DeviceOptions

    def __post_init__(self) -> None:
        if not (self.run.do_train or self.run.do_eval):
            raise UserError("There is nothing to do. Give --do_train or --do_eval.")
        if not self.run.output_dir:
            raise UserError("--output_dir is required. Name a folder for the results.")
        if not self.records.input_file and (self.run.do_train or not self.records.eval_file):
            raise UserError("--input_file is required. Make records with create_pretraining_data.")


@dataclasses.dataclass(frozen=True)
class PretrainingDataJob(Job):
    corpus: CorpusOptions
    model: ModelOptions
    instances: InstanceOptions
    shards: ShardOptions

    def __post_init__(self) -> None:
        if not self.corpus.input_file:
            raise UserError("--input_file is required. Name the files of the corpus.")
        if self.instances.original_order and self.shards.beam_runner:
            raise UserError("--original_order runs in one process. Drop it, or --beam_runner.")


@dataclasses.dataclass(frozen=True)
class VocabularyJob(Job):
    vocabulary: VocabularyOptions
    corpus: CorpusOptions
    model: ModelOptions

    def __post_init__(self) -> None:
        options, has_corpus = self.vocabulary, bool(self.corpus.input_file)
        if self.model.init_checkpoint:
            is_whole = options.output_dir and has_corpus != bool(options.words_file)
        else:
            is_whole = options.output_file and has_corpus and not options.words_file
        if not is_whole or (options.output_file and options.output_dir):
            raise UserError(
                "To learn a vocabulary, give --input_file and --output_file. To add words, give "
                "--init_checkpoint, --output_dir, and either --words_file or --input_file."
            )
