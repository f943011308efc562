"""The options of each command, checked together before TensorFlow loads."""

import dataclasses
import shlex
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from bert_tf.corpus.options import CorpusOptions, InstanceOptions, ShardOptions, VocabularyOptions
from bert_tf.data.options import DevOptions, PublicTaskOptions, TableOptions
from bert_tf.errors import UserError
from bert_tf.inference.options import DeviceOptions
from bert_tf.model.options import ModelOptions, TrainedModelOptions
from bert_tf.options import Options
from bert_tf.serving.options import ExportOptions, FormatOptions, ServerOptions
from bert_tf.tasks.options import ClassifierOptions, PretrainingOptions
from bert_tf.training.options import StepOptions, TrainOptions
from bert_tf.training.recipes.options import AugmentOptions
from bert_tf.workflows.options import RecordOptions, RunOptions, StreamOptions
from bert_tf.workflows.tool_options import (
    FeatureOptions,
    MaskOptions,
    PageOptions,
    SearchOptions,
    TextOptions,
)


@dataclasses.dataclass(frozen=True)
class Job:
    """Groups of options, in the order that `--help` shows them."""

    command: ClassVar[str]

    @classmethod
    def groups(cls) -> dict[str, type[Options]]:
        return {field.name: field.type for field in dataclasses.fields(cls)}  # type: ignore[misc]

    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        return {n: v for group in self.groups() for n, v in getattr(self, group).given().items()}

    def command_line(self) -> str:
        def flag(name: str, value: Any) -> str:
            value = ",".join(map(str, value)) if isinstance(value, list | tuple) else value
            return f"--{name}" if value is True else f"--{name}={shlex.quote(str(value))}"

        return " ".join(["bert-tf", self.command, *(flag(*item) for item in self.given().items())])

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
class PretrainingJob(Job):
    command = "run_pretraining"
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


@dataclasses.dataclass(frozen=True)
class AugmentJob(Job):
    augment: AugmentOptions
    table: TableOptions
    model: ModelOptions

    def __post_init__(self) -> None:
        if self.augment.replace_by_model and not self.model.init_checkpoint:
            raise UserError("--replace_by_model needs --init_checkpoint, such as a release's name.")


@dataclasses.dataclass(frozen=True)
class FeaturesJob(Job):
    features: FeatureOptions
    model: ModelOptions
    devices: DeviceOptions


@dataclasses.dataclass(frozen=True)
class SearchJob(Job):
    search: SearchOptions
    model: ModelOptions
    table: TableOptions


@dataclasses.dataclass(frozen=True)
class FillMaskJob(Job):
    texts: TextOptions
    masks: MaskOptions
    model: ModelOptions


@dataclasses.dataclass(frozen=True)
class AttentionJob(Job):
    texts: TextOptions
    page: PageOptions
    model: ModelOptions
