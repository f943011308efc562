"""`run_pretraining --recipe=auto`: looks at the run and its records. `auto.py` has the rules."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from bert_tf.outputs import Inputs
from bert_tf.pretraining import auto
from bert_tf.pretraining.options import PretrainingOptions, PretrainOptions
from bert_tf.pretraining.pretrain import open_run, stored_options
from bert_tf.pretraining.record_files import can_teach, open_records
from bert_tf.runtime.devices import connect_unannounced
from bert_tf.training.options import StepOptions, TrainOptions
from bert_tf.training.resume_checks import OF_A_PHASE
from bert_tf.training.run_folder import RunFolder


def choose_flags(
    typed: Mapping[str, Any], options: PretrainOptions, inputs: Inputs
) -> dict[str, Any]:
    """The typed flags with the chosen ones."""
    devices = connect_unannounced(options.devices, options.shared_paths)
    with RunFolder.open(options.run.output_dir, inputs, True, writes=False) as folder:
        run, task = open_run(folder, options.run, options.model, options.objective)
    stored = stored_options(run)
    files = open_records(options.records, run.weights, stored.get("records"))
    records = files.training

    flags = dict(typed)
    if stored:
        flags = _kept(stored, is_new_phase=stored.get("records") != files.fingerprint) | flags
    if not run.resumes and not can_teach(records, task.sentence_objective):
        flags.setdefault("sentence_objective", "none")
    if records.markers.mask_id is None:
        flags.setdefault("dynamic_masking", False)
    if records.has_whole_words and flags.get("dynamic_masking", True) and run.weights.tokenizer:
        flags.setdefault("do_whole_word_mask", True)
    situation = auto.Situation(
        config=run.weights.config,
        is_new=not run.weights.tensors or bool(stored.get("head_start")),
        length=records.lengths.max_seq_length,
        mean_length=records.mean_length,
        tokens=files.records * records.mean_length,
        has_accelerator=devices.has_accelerator,
        replicas=devices.replicas,
        has_bfloat16=devices.is_made_for_bfloat16,
        can_fuse_attention=devices.can_fuse_attention,
    )
    return auto.flags_for(flags, situation)


def _kept(stored: Mapping[str, Any], is_new_phase: bool) -> dict[str, Any]:
    """A run goes on with the settings that it has, whatever the rules would choose now."""
    return {"precision": stored.get("precision", "float32")} | {
        field.name: stored.get(field.name, field.default)
        for group in (TrainOptions, StepOptions, PretrainingOptions)
        for field in dataclasses.fields(group)
        if not field.metadata["same_model"] and not (is_new_phase and field.name in OF_A_PHASE)
    }
