"""--recipe=auto: looks at the job, and adds flags. Nothing after this knows of the recipe."""

import contextlib
import functools
import itertools
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from absl import logging as log

from bert_tf.checkpoints import default_models
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.commands.flags import Flags
from bert_tf.errors import UserError
from bert_tf.options import Options, option
from bert_tf.readers.example import Example
from bert_tf.readers.splits import require_split
from bert_tf.training.options import FineTuneOptions
from bert_tf.tuning import auto

InMemory = Mapping[str, Sequence[Example]]
BuildOptions = Callable[[Flags, InMemory], FineTuneOptions]
_SAMPLE_ROWS = 1000
_WIDEST_FOR_XLA = 256  # Beyond it the products count most, and oneDNN's are faster.
_SECONDS_TO_TRY_XLA = 300  # The trial takes about ten.
_OTHER_MODEL_FLAGS = {"init_checkpoint", "bert_config_file", "vocab_file", "teacher"}


class RecipeChoice(Options):
    """Recipe"""

    recipe: str = option(
        "original",
        "'auto' chooses the model, a dev set and the training flags from the data and the device. "
        "Any flag that you give wins.",
        choices=("original", "auto"),
    )


def applies(kind: str) -> Callable[[BuildOptions], BuildOptions]:
    """Makes a command's `build_options` honour --recipe. `kind` is its row in `auto.KINDS`."""

    def wrap(build_options: BuildOptions) -> BuildOptions:
        @functools.wraps(build_options)
        def with_recipe(flags: Flags, in_memory: InMemory) -> FineTuneOptions:
            options = build_options(flags, in_memory)
            if options.trains and flags[RecipeChoice].recipe == "auto":
                explicit = _explicit(auto.KINDS[kind], flags, options, in_memory)
                return replace(
                    build_options(explicit, in_memory), writes_records=options.writes_records
                )
            return options

        return with_recipe

    return wrap


@contextlib.contextmanager
def previewing(*paths: str | None) -> Iterator[None]:
    """For a look at files that training will read again, and will then report on."""
    for path in paths:
        if not isinstance(path, str):
            continue
        if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
            raise UserError(
                f"{path} is a pipe, and the auto recipe reads twice. Save it as a file."
            )
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(level)


def _explicit(
    kind: auto.Kind, flags: Flags, options: FineTuneOptions, in_memory: InMemory
) -> Flags:
    from bert_tf.checkpoints.folder import open_weights
    from bert_tf.checkpoints.learned_rows import LearnedRows, keys_of
    from bert_tf.runtime.devices import connect_unannounced
    from bert_tf.runtime.tensorflow import capacity
    from bert_tf.tasks import recorded
    from bert_tf.tasks.learned import learned_by
    from bert_tf.tasks.table import TRAINABLE, reading_of
    from bert_tf.training import held_out

    devices, task_type = connect_unannounced(options.devices, {}), TRAINABLE[options.task_name]
    typed = {n: v for n, v in flags.typed.items() if v is not None and n != "recipe"}
    examples, files = dict(in_memory), options.files
    with previewing(files.train_file, files.dev_file, files.test_file):
        for split in options.splits:
            if recorded.is_records(path := require_split(split, files)):
                raise UserError(
                    f"{path} holds records, and the auto recipe needs texts. Give the file that "
                    f"they were made from, or use {kind.command} without --recipe."
                )
            examples |= reading_of(task_type).read(
                split, files, options.training.table, options.task
            )
    train, has_accelerator = examples["train"], devices.has_accelerator
    sample = list(itertools.islice(train, 0, None, -(-len(train) // _SAMPLE_ROWS)))

    if not typed.keys() & _OTHER_MODEL_FLAGS:
        models = default_models.FOR_PROMPTS if "prompt" in typed else kind.models
        texts = (text for example in train for text in (example.text, example.pair or ""))
        typed["init_checkpoint"] = default_models.choose(models, texts, has_accelerator)
    start = {} if "bert_config_file" in typed else {"init_checkpoint": typed.get("teacher")}
    weights = open_weights(ModelOptions.pick(start | typed))
    fraction = typed.get("dev_fraction", auto.dev_fraction(len(train)))
    teacher = (
        open_weights(ModelOptions(init_checkpoint=typed["teacher"])) if "teacher" in typed else None
    )
    learned = learned_by(weights, task_type, examples, fraction)
    learned |= learned_by(teacher, task_type, examples, fraction)
    dev, texts_of = examples.get("dev", ()), task_type.what_is_learned
    keys = keys_of(train, texts_of)
    most_held_out = held_out.most_rows(keys, fraction, learned)
    if most_held_out == 0 and not dev and not typed.keys() & {"dev_fraction", "folds"}:
        log.info(
            "No rows are held out, since the starting model has learned them, or may have. For a "
            "score, give new rows in --dev_file."
        )
    encode = weights.require_tokenizer().encode
    job = auto.Job(
        train=train,
        dev_rows=len(dev),
        lengths=[len(encode(e.text)) + len(encode(e.pair or "")) + 3 for e in sample],
        config=weights.config,
        metadata=weights.metadata,
        has_head=reading_of(task_type).has_head_in(weights, {}),
        has_accelerator=has_accelerator,
        replicas=devices.replicas,
        typed=typed,
        cpu_has_bfloat16=capacity.cpu_has_bfloat16(),
        dev_is_learned=bool(dev and (learned | LearnedRows(keys)).among(dev, texts_of).all()),
        most_held_out=most_held_out,
    )
    plan = auto.plan(job, kind.flags)
    if typed.get("do_train") and (job.dev_rows or plan.flags["dev_fraction"]):
        plan.flags.setdefault("do_eval", True)
    planned = replace(devices, precision=plan.flags.get("precision", devices.precision))
    seconds = capacity.training_seconds(weights.config, plan.steps, plan.tokens, planned)
    may_gain = devices.is_plain_cpu and weights.config.hidden_size <= _WIDEST_FOR_XLA
    if may_gain and "xla" not in typed and (seconds or 0) > _SECONDS_TO_TRY_XLA:
        shape = round(plan.tokens / plan.steps), plan.length
        plan.flags["xla"] = capacity.xla_is_faster(weights.config, *shape, devices)

    explicit = Flags(flags.groups, plan.flags)
    log.info("The auto recipe chose:\n  %s", explicit.command_line(kind.command).text)
    log.info("%s", f"{plan.steps:,} steps at most. {_expected(seconds)}")
    return explicit


def _expected(seconds: float | None) -> str:
    if seconds is None:
        return "The progress bar gives the time that is left, once the step is compiled."
    if seconds < 90:
        return "They should take a minute or less."
    amount = f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.0f} hours"
    return f"They should take about {amount}."
