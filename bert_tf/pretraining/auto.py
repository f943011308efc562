"""The rules of pre-training's auto recipe: from the model, the text and the devices to flags.

They time nothing, so the same job on the same devices gets the same flags. docs/pretraining.md
lists them, and tools/benchmarks/pretraining.py has the measurements.
"""

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from bert_tf.errors import UserError
from bert_tf.model.config import BertConfig
from bert_tf.pretraining.options import SIZES
from bert_tf.training.epochs import BASE_SIZE
from bert_tf.training.options import StepOptions

Values = Mapping[str, Any]  # Flags, by name.
_MASKED = 0.3
_MOST_PASSES = 100
_DEFAULT_PASSES = 20
_PASSES_FOR_DROPOUT = 20
_DEFAULT_SECONDS = 1800
_BATCH_FACTOR = 1.5
_LARGEST_BATCH = 131_072  # Tokens, as Google's BERT had.
# Usual speeds, for rough plans alone: operations a second, and the most tokens a second.
_OF_A_CORE = 5e10
_OF_AN_ACCELERATOR = 3e13, 1e6


class Situation(NamedTuple):
    """All that the rules look at."""

    config: BertConfig
    is_new: bool  # Whether the run starts from random weights.
    length: int  # Of a record, with its padding.
    mean_length: float
    tokens: float  # In all the records.
    has_accelerator: bool
    replicas: int
    has_bfloat16: bool = False  # An accelerator that is made for it.
    can_fuse_attention: bool = False

    @property
    def tokens_per_second(self) -> float:
        config = self.config
        in_attention = 2 * config.num_hidden_layers * config.hidden_size * self.length
        in_head = _MASKED * config.vocab_size * config.word_size
        operations = 6 * (config.weights_in_blocks + in_attention + in_head)
        if self.has_accelerator:
            peak, most = _OF_AN_ACCELERATOR
            return self.replicas * min(peak / operations, most)
        return min(os.cpu_count() or 1, 16) * _OF_A_CORE / operations


def flags_for(typed: Values, situation: Situation) -> dict[str, Any]:
    """Each choice follows from those before it, whether they were typed or chosen."""
    flags = dict(typed)
    batch = flags.setdefault("train_batch_size", _batch_size(flags, situation))
    flags.setdefault("gradient_accumulation_steps", _parts(batch // situation.replicas, situation))
    flags.setdefault("eval_batch_size", max(8, min(batch, 32 * situation.replicas)))
    steps = _steps(flags, situation)
    flags.setdefault("num_warmup_steps", min(max(50, round(steps / 100)), round(steps / 5)))
    flags.setdefault("decay_proportion", 0.4)
    if not flags.get("time_budget"):
        flags.setdefault("save_checkpoints_steps", min(1000, max(math.ceil(steps / 10), 20)))

    flags.setdefault("head_start", situation.is_new)
    flags.setdefault("optimizer", "muon" if situation.is_new else "adam")
    flags.setdefault("adam_beta_2", 0.98)
    flags.setdefault("adam_bias_correction", True)
    flags.setdefault("learning_rate", _learning_rate(situation, batch, steps))
    if passes(flags, situation) <= _PASSES_FOR_DROPOUT:
        flags.setdefault("encoder_dropout", 0.0)
    if situation.has_bfloat16:
        flags.setdefault("precision", "bfloat16")
    can_fuse = situation.can_fuse_attention and situation.config.attention == "full"
    if can_fuse and flags.get("precision") != "float32" and "encoder_dropout" not in flags:
        flags.setdefault("attention_dropout", 0.0)
    if flags.setdefault("dynamic_masking", True):
        most = flags.get("max_predictions_per_seq", math.inf) / situation.length
        flags.setdefault("masked_lm_prob", round(min(_MASKED, most), 3))
    if situation.has_accelerator and situation.mean_length < 0.7 * situation.length:
        flags.setdefault("pack_records", True)
    return flags


def _learning_rate(situation: Situation, batch: int, steps: float) -> float:
    """A wider network bears less, above all one that has something to lose. So do small batches.

    A run too short for the whole warm-up could not mend what its first steps break.
    """
    config = situation.config
    narrowness = 128 / config.hidden_size
    if situation.is_new:
        rate = 3e-3 * math.sqrt(narrowness * min(1, batch * situation.mean_length / 4096))
    else:
        rate = 1e-3 * narrowness * (2 / config.num_hidden_layers) ** 0.25 * min(1, steps / 250)
    return float(f"{rate:.2g}")


def _batch_size(flags: Values, situation: Situation) -> int:
    """Its tokens grow as the root of all those of the run."""
    schedule = StepOptions.pick(flags).schedule
    if schedule.seconds:
        tokens = _BATCH_FACTOR * math.sqrt(schedule.seconds * situation.tokens_per_second)
    else:
        tokens = _BATCH_FACTOR**2 * schedule.steps
    on_a_cpu = 2048 if situation.is_new else 1024
    fewest = 4096 * situation.replicas if situation.has_accelerator else on_a_cpu
    records = max(min(tokens, _LARGEST_BATCH), fewest) / situation.mean_length
    shares = situation.replicas * flags.get("gradient_accumulation_steps", 1)
    return int(shares * 2 ** max(0, round(math.log2(records / shares))))


def _parts(records: int, situation: Situation) -> int:
    """The fewest equal parts of a replica's batch whose activations take a few GB at most."""
    config = situation.config
    of_a_token = config.num_hidden_layers * config.hidden_size + config.vocab_size / 16
    size = records * situation.length * of_a_token
    room = BASE_SIZE * (4096 if situation.has_accelerator else 2048)
    return next(
        (n for n in range(1, records) if not records % n and size <= n * room), records or 1
    )


def _steps(flags: Values, situation: Situation) -> float:
    schedule = StepOptions.pick(flags).schedule
    if not schedule.seconds:
        return schedule.steps
    of_a_step = flags["train_batch_size"] * situation.mean_length
    return float(schedule.seconds * situation.tokens_per_second / of_a_step)


def passes(flags: Values, situation: Situation) -> float:
    """About how often the run will read the records."""
    flags = {"train_batch_size": _batch_size(flags, situation), **flags}
    tokens = _steps(flags, situation) * flags["train_batch_size"] * situation.mean_length
    return float(tokens / situation.tokens)


def require_enough_text(flags: Values, situation: Situation) -> None:
    count = passes(flags, situation)
    if count <= _MOST_PASSES:
        return
    if flags.get("time_budget"):
        fitting = f"--time_budget={default_budget(situation, math.inf)}"
    else:
        size = flags.get("train_batch_size") or _batch_size(
            {**flags, "num_train_steps": 1}, situation
        )
        steps = _DEFAULT_PASSES * situation.tokens / (size * situation.mean_length)
        fitting = f"--num_train_steps={math.ceil(steps)}"
    raise UserError(
        f"The documents have only about {situation.tokens:,.0f} tokens. This run would read them "
        f"some {count:,.0f} times, and learn them by heart. Add documents, or give {fitting}."
    )


def default_budget(situation: Situation, most: float = _DEFAULT_SECONDS) -> str:
    """Half an hour, unless the documents are too few for that."""
    seconds = min(most, _DEFAULT_PASSES * situation.tokens / situation.tokens_per_second)
    return f"{round(seconds / 60)}m" if seconds >= 120 else f"{math.ceil(seconds * 100) / 100:g}s"


def config_of(size: str, vocab_size: int) -> BertConfig:
    layers, width = SIZES[size]
    return BertConfig(vocab_size, width, layers, width // 64, 4 * width, type_vocab_size=2)


def vocab_size(config: BertConfig, tokens: float, characters: int) -> int:
    """Each token needs some uses to be learned from, and a narrow model's time goes to its head.

    But every character needs a token, and most need a second one for the inside of a word.
    """
    size = min(30_000, 64 * config.hidden_size, max(1000, tokens / 250))
    return round(max(size, min(30_000, 2 * characters + 200)))


def record_length(lengths: Sequence[float], config: BertConfig) -> int:
    """128, unless nearly all the documents are shorter. A record's masks cost even when unused."""
    usual = sorted(lengths)[int(0.95 * len(lengths))]
    return min(128, max(16, math.ceil((usual + 2) / 16) * 16), config.max_position_embeddings)


def held_out_tokens(tokens: float, config: BertConfig, has_accelerator: bool) -> float:
    """A few of the documents. A large model on a CPU would spend its time on many."""
    most = 16_000 if config.weights_in_blocks > 5e6 and not has_accelerator else 50_000
    return min(most, 0.05 * tokens)
