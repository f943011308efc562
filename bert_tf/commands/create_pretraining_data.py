"""Make masked records for run_pretraining from prose.

  bert-tf create_pretraining_data --input_file='corpus/*.txt' --output_file=records.tfrecord \\
      --vocab_file=vocab.txt
"""

from bert_tf import storage
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.commands.flags import Flags, check_globs
from bert_tf.commands.inputs import inputs_of
from bert_tf.commands.unused import refuse_typed
from bert_tf.errors import UserError
from bert_tf.pretraining.corpus import old_shards
from bert_tf.pretraining.corpus.options import (
    CorpusOptions,
    InstanceOptions,
    ShardingOptions,
    ShardOptions,
)

GROUPS = (CorpusOptions, ModelOptions, InstanceOptions, ShardOptions)


def run(flags: Flags) -> None:
    corpus = flags[CorpusOptions]
    instances = flags[InstanceOptions]
    shards = flags[ShardOptions]
    if not corpus.input_file:
        raise UserError("--input_file is required. Name the files of the corpus.")
    check_flags(flags, shards)
    check_globs(corpus.input_file, in_folders=True)
    if not shards.output_eval_file:
        refuse_typed(flags, ["eval_fraction"], "is for --output_eval_file")
    elif any(map(storage.is_stream, corpus.paths)):
        raise UserError("--output_eval_file reads the corpus twice. Give files, not a pipe.")

    from bert_tf.pretraining.corpus.generate import generate

    with (
        storage.explaining_faults(f"{shards.output_file} or its temporary files"),
        old_shards.replacing(shards, inputs_of(flags.typed)),
    ):
        generate(corpus, flags[ModelOptions], instances, shards)


def check_flags(flags: Flags, shards: ShardingOptions) -> None:
    instances = flags[InstanceOptions]
    if instances.original_order and shards.beam_runner:
        raise UserError("--original_order runs in one process. Drop it, or --beam_runner.")
    if not shards.beam_runner:
        refuse_typed(flags, ["beam_options"], "is for --beam_runner")
    elif "dataflow" in shards.beam_runner.lower():
        _require_buckets(flags)
    if instances.original_order or shards.beam_runner:
        refuse_typed(flags, ["num_workers"], "is not for --original_order or --beam_runner")
    if instances.original_order or not instances.do_whole_word_mask:
        reason = "is for --do_whole_word_mask, without --original_order"
        refuse_typed(flags, ["word_segmenter"], reason)


def _require_buckets(flags: Flags) -> None:
    """Dataflow's workers would write to their own disks, which are gone when the job ends."""
    for flag in ("output_file", "output_eval_file", "output_dir", "input_file", "eval_file"):
        for path in filter(None, map(str.strip, flags.typed.get(flag, "").split(","))):
            if path.startswith("file:") or not storage.is_remote(path):
                raise UserError(
                    f"--{flag}: {path} is on this machine, and Dataflow's workers cannot reach it. "
                    "Use a gs:// path."
                )
