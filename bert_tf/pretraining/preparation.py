"""What `bert-tf pretrain` makes of documents before it trains, and with which flags.

All of it lies in the run's folder `records`. A plan there, named after the documents and the flags
that decide the records, holds what was chosen. So a run that resumes reads no document again.
"""

import dataclasses
import json
import math
import os
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from absl import logging

from bert_tf import storage
from bert_tf.checkpoints import config_files, default_models
from bert_tf.checkpoints.fingerprints import digest
from bert_tf.checkpoints.folder import open_tokenizer, open_weights
from bert_tf.checkpoints.locate import newest_checkpoint
from bert_tf.checkpoints.metadata import Metadata
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.checkpoints.tokenizers.tokenizer_classes import VOCABULARY
from bert_tf.errors import UserError
from bert_tf.model.config import BertConfig
from bert_tf.outputs import checksum
from bert_tf.pretraining import auto
from bert_tf.pretraining.corpus import overview
from bert_tf.pretraining.corpus.options import (
    CorpusOptions,
    InstanceOptions,
    ShardingOptions,
    ShardOptions,
)
from bert_tf.pretraining.options import DocumentOptions, PretrainingOptions
from bert_tf.pretraining.pretrain import open_run
from bert_tf.pretraining.survey import holds_records
from bert_tf.runtime.devices import Devices
from bert_tf.text.languages import require_readable
from bert_tf.training.options import RunOptions, StepOptions, TrainOptions
from bert_tf.training.resume_checks import is_extended
from bert_tf.training.run_folder import RunFolder
from bert_tf.training.trainer import batch_layout

_FOLDER = "records"
_PLAN_VERSION = 1
_TOKENS_PER_SHARD = 50_000_000
_MOST_UNREADABLE = 0.3
_GROUPS = CorpusOptions, InstanceOptions, ShardingOptions, DocumentOptions, ModelOptions
# The flags that decide the records. The documents count by their content, and not by their names.
_DECIDING = {name for group in _GROUPS for name in group.__dataclass_fields__}
_DECIDING -= {"input_file", "eval_file", "num_workers", "recipe"}


class Step(NamedTuple):
    """A run of build_vocab, or else of create_pretraining_data."""

    is_vocabulary: bool
    flags: Mapping[str, Any]
    is_done: bool


class Preparation:
    def __init__(self, typed: Mapping[str, Any], folder: RunFolder, devices: Devices) -> None:
        self._typed = dict(typed)
        self._folder = folder
        self._devices = devices
        self._options = DocumentOptions.pick(typed)
        self._documents = _files(typed["input_file"], "input_file")
        self._held_out = _files(self._options.eval_file, "eval_file")
        if any(_holds(name, folder.path) for name in filter(None, typed["input_file"].split(","))):
            raise UserError("--output_dir lies among the documents. Name a folder outside them.")
        if holds_records(self._documents[0]):
            raise UserError(
                f"{self._documents[0]} holds records, not documents. Give it to `bert-tf "
                "run_pretraining --recipe=auto`."
            )
        self._resumes = bool(newest_checkpoint(folder.path)) and not typed.get("overwrite")
        about = sorted(item for item in typed.items() if item[0] in _DECIDING)
        contents = [list(map(checksum, paths)) for paths in (self._documents, self._held_out)]
        self._key = digest([repr((about, contents, self._masks_afresh)).encode()])[:8]

    def steps(self) -> Iterator[Step]:
        """Each must be done before the next is asked for. All input is checked before the first."""
        plan = self._stored_plan() or self._new_plan()
        self._check(plan)
        self._store(plan)
        values = {**self._typed, **plan["flags"]}
        if plan["vocab_size"]:
            own = {"output_file": self._claim("vocab.txt"), "vocab_size": plan["vocab_size"]}
            flags = _without(values, "bert_config_file", "output_dir") | own
            yield Step(True, flags, storage.exists(own["output_file"]))
        if self._options.size:
            tokenizer = open_tokenizer(ModelOptions.pick(values | self._vocabulary(plan)))
            config = auto.config_of(self._options.size, len(tokenizer.vocabulary))
            self._folder.write_text(self._name("bert_config.json"), json.dumps(config.to_dict()))

        values |= self.model_flags()
        if not values.get("init_checkpoint"):
            values.pop("bert_config_file")
        training, held_out = self._shards(plan), self._held_out_records()
        if not self._options.output_file:
            for path in training.paths:
                self._folder.claim(os.path.relpath(path, self._folder.path))
        own = {"output_file": training.output_file}
        if not self._held_out:
            own["output_eval_file"] = self._claim("eval.tfrecord")
        is_done = plan["is_done"] and all(map(storage.exists, [*training.paths, held_out]))
        yield Step(False, values | own, is_done)
        if self._held_out and held_out != self._options.eval_file:
            own = {"input_file": self._options.eval_file, "dupe_factor": 1}
            own["output_file"] = self._claim("eval.tfrecord")
            yield Step(False, _without(values, "num_shards") | own, is_done)
        self._store(plan | {"is_done": True})

    def model_flags(self) -> dict[str, Any]:
        """Those that open the model to start from."""
        plan = self._stored_plan()
        names = ModelOptions.__dataclass_fields__
        values = {n: v for n, v in {**self._typed, **plan["flags"]}.items() if n in names}
        if self._options.size:
            values["bert_config_file"] = self._path("bert_config.json")
        return values | self._vocabulary(plan)

    def training_flags(self) -> dict[str, Any]:
        plan = self._stored_plan()
        shards = self._shards(plan)
        files = f"{shards.output_file}-*-of-{shards.num_shards:05}" if shards.num_shards else None
        records = {"input_file": files or shards.output_file, "eval_file": self._held_out_records()}
        values = _without(plan["flags"], "max_seq_length", "max_predictions_per_seq") | self._typed
        return values | self._length_flags(plan) | self.model_flags() | records

    def paths(self) -> list[str]:
        """Of all that belongs to this plan."""
        folder = self._folder.path_of(_FOLDER)
        names = [name for name in storage.names_in(folder) if name.startswith(self._key)]
        return [os.path.join(folder, name) for name in names]

    @property
    def _masks_afresh(self) -> bool:
        return bool(self._typed.get("dynamic_masking", self._options.recipe == "auto"))

    def _new_plan(self) -> dict[str, Any]:
        typed, options = self._typed, self._options
        if self._resumes and storage.names_in(self._folder.path_of(_FOLDER)):
            self._require_new_phase()  # Training would refuse too, but only after the slow work.
        flags: dict[str, Any] = {}
        if _are_single_documents(self._documents) and "text_column" not in typed:
            flags["input_format"] = "files"
        corpus = overview.look_at(self._documents, CorpusOptions.pick({**flags, **typed}))
        model = ModelOptions.pick(typed)
        vocab_size = None
        if options.size or (model.bert_config_file and not model.init_checkpoint):
            if options.size:
                config = auto.config_of(options.size, 1)
                usual = auto.vocab_size(config, corpus.tokens, len(set("".join(corpus.texts))))
                config = dataclasses.replace(config, vocab_size=options.vocab_size or usual)
            else:
                config = config_files.read(str(model.bert_config_file))
            if not (model.vocab_file or self._resumes):
                vocab_size = min(options.vocab_size or config.vocab_size, config.vocab_size)
        else:
            config, flags["init_checkpoint"] = self._model_to_adapt(model, corpus)

        lengths = [passage.tokens for passage in corpus.sample]
        length = typed.get("max_seq_length") or auto.record_length(lengths, config)
        flags |= {"max_seq_length": length, "sentence_objective": "none"}
        masks = InstanceOptions.pick({**flags, **typed}).wanted_masks
        flags["max_predictions_per_seq"] = max(1, masks)  # Spare ones would slow the evaluation.
        if self._masks_afresh:
            flags["dupe_factor"] = 1
        if corpus.tokens > _TOKENS_PER_SHARD and "," not in (options.output_file or ""):
            flags["num_shards"] = math.ceil(corpus.tokens / _TOKENS_PER_SHARD)
        if not self._held_out and "eval_fraction" not in typed:
            wanted = auto.held_out_tokens(corpus.tokens, config, self._devices.has_accelerator)
            flags["eval_fraction"] = corpus.fraction_for(wanted)
        logging.info(f"The documents have about {corpus.tokens:,.0f} tokens.")
        return {
            "format_version": _PLAN_VERSION,
            "flags": _without(flags, *typed),
            "vocab_size": vocab_size,  # Of a vocabulary to learn.
            "config": config.to_dict(),
            "tokens": corpus.tokens,
            "mean_length": sum(lengths) / sum(math.ceil(n / length) for n in lengths),
            "is_done": False,
        }

    def _model_to_adapt(
        self, model: ModelOptions, corpus: overview.Overview
    ) -> tuple[BertConfig, str]:
        name = model.init_checkpoint or default_models.choose(
            default_models.FOR_MASKS, corpus.texts, self._devices.has_accelerator
        )
        weights = open_weights(dataclasses.replace(model, init_checkpoint=name))
        require_readable(weights.require_tokenizer(), corpus.texts, "the corpus", _MOST_UNREADABLE)
        return weights.config, name

    def _require_new_phase(self) -> None:
        metadata = Metadata.read(self._folder.path)
        stored = metadata.run.options if metadata and metadata.run else None
        has_length = self._typed.keys() & {"time_budget", "num_train_steps"}
        wanted = StepOptions.pick(self._typed).schedule.length
        if not (has_length and is_extended(stored or {}, wanted)):
            raise UserError(
                f"{self._folder.path} holds a run on other documents, or with other settings for "
                "its model or records. To go on with these, raise --time_budget or "
                "--num_train_steps. To start afresh, use a new --output_dir."
            )

    def _check(self, plan: Mapping[str, Any]) -> None:
        if self._typed.get("overwrite"):
            self._folder.require_clearable()
        values = {**self._typed, **plan["flags"]}
        config = BertConfig.from_dict(plan["config"])
        if values["max_seq_length"] > config.max_position_embeddings:
            raise UserError(
                f"The model reads {config.max_position_embeddings} tokens. Lower --max_seq_length."
            )
        if values.get("init_checkpoint"):
            run = RunOptions.pick({**values, "do_train": True})
            groups = ModelOptions.pick(values), PretrainingOptions.pick(values)
            open_run(self._folder, run, *groups)[0].require_room()
        values |= self._length_flags(plan)
        chosen = auto.flags_for(values, self._situation(plan))
        batch_layout(TrainOptions.pick(chosen), self._devices)  # It refuses an uneven batch.
        auto.require_enough_text(values, self._situation(plan))

    def _situation(self, plan: Mapping[str, Any]) -> auto.Situation:
        values = {**self._typed, **plan["flags"]}
        return auto.Situation(
            config=BertConfig.from_dict(plan["config"]),
            is_new=not values.get("init_checkpoint"),
            length=values["max_seq_length"],
            mean_length=plan["mean_length"],
            tokens=plan["tokens"],
            has_accelerator=self._devices.has_accelerator,
            replicas=self._devices.replicas,
        )

    def _length_flags(self, plan: Mapping[str, Any]) -> dict[str, Any]:
        if self._typed.keys() & {"time_budget", "num_train_steps"}:
            return {}
        return {"time_budget": auto.default_budget(self._situation(plan))}

    def _vocabulary(self, plan: Mapping[str, Any]) -> dict[str, Any]:
        """A later phase has the vocabulary of the run."""
        if plan["vocab_size"]:
            return {"vocab_file": self._path("vocab.txt")}
        is_named = {**self._typed, **plan["flags"]}.keys() & {"vocab_file", "init_checkpoint"}
        return {} if is_named else {"vocab_file": self._folder.path_of(VOCABULARY)}

    def _shards(self, plan: Mapping[str, Any]) -> ShardOptions:
        own = {"output_file": self._path("train.tfrecord")}
        return ShardOptions.pick({**own, **plan["flags"], **self._typed})

    def _held_out_records(self) -> str:
        if self._held_out and holds_records(self._held_out[0]):
            return str(self._options.eval_file)
        return self._path("eval.tfrecord")

    def _stored_plan(self) -> dict[str, Any]:
        path = self._path("plan.json")
        plan = dict(storage.read_json(path)) if storage.exists(path) else {}
        if plan and plan.get("format_version") != _PLAN_VERSION:
            raise UserError(f"{path} is from a later bert-tf. Upgrade bert-tf.")
        return plan

    def _store(self, plan: Mapping[str, Any]) -> None:
        self._folder.write_text(self._name("plan.json"), json.dumps(plan, indent=2) + "\n")

    def _name(self, file: str) -> str:
        return f"{_FOLDER}/{self._key}-{file}"

    def _path(self, file: str) -> str:
        return self._folder.path_of(self._name(file))

    def _claim(self, file: str) -> str:
        return self._folder.claim(self._name(file))


def _files(patterns: str | None, flag: str) -> list[str]:
    paths = storage.matching(patterns or "", in_folders=True)
    if any(path == "-" or storage.is_stream(path) for path in paths):
        raise UserError(f"--{flag} is read several times. Give files, not a pipe.")
    return paths


def _holds(outer: str, inner: str) -> bool:
    outer, inner = (os.path.join(storage.real_path(path.strip()), "") for path in (outer, inner))
    return inner.startswith(outer)


def _are_single_documents(paths: Sequence[str]) -> bool:
    """In many short text files, blank lines divide paragraphs and not documents."""
    are_prose = all(path.lower().endswith((".txt", ".md")) for path in paths)
    some = paths[:: len(paths) // 100 + 1]
    return are_prose and len(paths) >= 10 and statistics.median(map(storage.size, some)) < 100_000


def _without(values: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in names}
