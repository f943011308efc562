"""Pre-train on your documents in one command, and see whether it helped.

  bert-tf pretrain --input_file='docs/*.txt' --output_dir=domain --time_budget=30m
  bert-tf pretrain --input_file=docs.jsonl --output_dir=new --size=tiny --train_file=train.csv

It runs build_vocab, create_pretraining_data and run_pretraining --recipe=auto, prints each of them,
and takes their flags. Any flag that you give wins. The same command goes on after a stop.
"""

import dataclasses
from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

from absl import logging

from bert_tf.checkpoints.options import ModelOptions
from bert_tf.commands import build_vocab, create_pretraining_data, run_pretraining
from bert_tf.commands.flags import Flags, check_globs, names_in
from bert_tf.commands.inputs import inputs_of
from bert_tf.commands.judging import JudgingOptions, Labelled
from bert_tf.commands.train import TaskChoice
from bert_tf.commands.unused import refuse_idle, refuse_typed
from bert_tf.errors import UserError
from bert_tf.pretraining.corpus.options import CorpusOptions, InstanceOptions, ShardingOptions
from bert_tf.pretraining.options import OF_MASKING, DocumentOptions
from bert_tf.readers.options import TableOptions
from bert_tf.runtime.options import DeviceOptions
from bert_tf.training.options import RunOptions

if TYPE_CHECKING:  # --help need not wait for TensorFlow.
    from bert_tf.pretraining.preparation import Preparation

GROUPS = (
    CorpusOptions,
    DocumentOptions,
    JudgingOptions,
    TaskChoice,
    InstanceOptions,
    ShardingOptions,
    *run_pretraining.GROUPS[1:],
    TableOptions,
)
IDLE_FLAGS = {
    "do_train": "is always on here",
    "do_eval": "is always on here",
    "max_eval_steps": "is not for held-out documents, which are read whole",
    "tpu_dry_run": "is for the run_pretraining command that this one prints",
    "keep_columns": "is for answers, and this command gives none",
    "number_columns": "is for run_classifier with a --head",
}


def run(flags: Flags) -> None:
    steps_on = {name for name in ("do_train", "do_eval") if flags.typed.get(name)}
    flags = Flags(GROUPS, {n: v for n, v in flags.typed.items() if n not in steps_on})
    _check(flags)

    from bert_tf.pretraining.preparation import Preparation  # They load TensorFlow.
    from bert_tf.reports import page
    from bert_tf.runtime.devices import connect_unannounced
    from bert_tf.training.run_folder import RunFolder

    output_dir = str(flags[RunOptions].output_dir)
    devices = connect_unannounced(flags[DeviceOptions], {"output_dir": output_dir})
    labelled, typed = Labelled.among(flags)
    inputs = inputs_of(flags.typed)
    with RunFolder.open(output_dir, inputs, True, devices.writes) as folder:
        preparation = Preparation(typed, folder, devices)
        if devices.writes:
            with devices.cpu_scope():
                _prepare(preparation)
        devices.wait_for_all()
        start = preparation.model_flags()
        before = labelled.scores("before", start, folder, devices) if labelled else None

    kept = [*inputs.paths, *preparation.paths(), *(before.folders if before else ())]
    training = _announced(run_pretraining, _training_flags(preparation))
    facts = run_pretraining.run(training, also_read=kept)
    if not (labelled and before):
        return
    with RunFolder.open(output_dir, inputs, True, devices.writes) as folder:
        after = labelled.scores("after", {"init_checkpoint": output_dir}, folder, devices)
        if facts and facts.pretraining:
            gain = after.gain_over(before)
            pretraining = facts.pretraining._replace(gain=gain)
            with_gain = dataclasses.replace(facts, pretraining=pretraining)
            logging.info("%s", page.write(folder, with_gain))


def _check(flags: Flags) -> None:
    refuse_idle(flags, IDLE_FLAGS)
    output_dir = flags[RunOptions].output_dir
    if not flags[CorpusOptions].input_file or not output_dir:
        raise UserError("Give your documents in --input_file, and a new folder in --output_dir.")
    if "," in output_dir:
        raise UserError("--output_dir has a comma, which would split the names of its records.")
    model = flags[ModelOptions]
    documents = flags[DocumentOptions]
    if documents.size:
        refuse_typed(flags, ["init_checkpoint", "bert_config_file"], "is not for a new --size")
    is_new = documents.size or (model.bert_config_file and not model.init_checkpoint)
    if model.vocab_file and not (is_new or model.init_checkpoint):
        raise UserError("--vocab_file needs a model. Give --size for a new one.")
    if model.vocab_file or not is_new:
        refuse_typed(flags, ["vocab_size"], "is for a new vocabulary, which --size learns")
    if documents.eval_file:
        refuse_typed(flags, ["eval_fraction"], "is for holding documents out, without --eval_file")
    create_pretraining_data.check_flags(flags, flags[ShardingOptions])
    run_pretraining.check(Flags(GROUPS, {**flags.typed, "do_train": True}))
    check_globs(flags[CorpusOptions].input_file, documents.eval_file, in_folders=True)


def _prepare(preparation: "Preparation") -> None:
    """Makes what an earlier run of this command has not made."""
    for step in preparation.steps():
        command = build_vocab if step.is_vocabulary else create_pretraining_data
        step_flags = _announced(command, step.flags)
        if not step.is_done:
            command.run(step_flags)


def _training_flags(preparation: "Preparation") -> dict[str, Any]:
    values = {"recipe": "auto", **preparation.training_flags(), "do_train": True, "do_eval": True}
    if not values.get("dynamic_masking", values["recipe"] == "auto"):  # The records have the masks.
        for name in OF_MASKING:
            values.pop(name, None)
    return values


def _announced(command: ModuleType, values: Mapping[str, Any]) -> Flags:
    """Those of the values that the command takes."""
    known = names_in(command.GROUPS)
    flags = Flags(command.GROUPS, {name: value for name, value in values.items() if name in known})
    name = command.__name__.rpartition(".")[2]
    logging.info("The same as:\n  %s", flags.typed_line(name).text)
    return flags
