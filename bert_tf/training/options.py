"""How a model is trained."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from bert_tf.checkpoints.options import ModelOptions
from bert_tf.errors import UserError
from bert_tf.export.options import ExportOptions
from bert_tf.options import Options, option
from bert_tf.outputs import Inputs
from bert_tf.readers.options import FileOptions, TableOptions
from bert_tf.runtime.options import DeviceOptions
from bert_tf.training.budget import seconds_in
from bert_tf.training.command_line import CommandLine
from bert_tf.training.recipes.options import RecipeOptions

ENDLESS = 10**9  # The last step of a run that a time budget ends, until its pace is known.


class RunOptions(Options):
    """Run"""

    output_dir: str | None = option(
        None, "Where checkpoints and results go. A run that is already there is resumed."
    )
    overwrite: bool = option(
        False, "Delete the run that bert-tf wrote in --output_dir, and train afresh."
    )
    do_train: bool = option(False, "Train.")
    do_eval: bool = option(False, "Evaluate, and write eval_results.txt.")
    eval_batch_size: int = option(8, "Examples in each evaluation step.", minimum=1)


class PredictOptions(Options):
    """Prediction"""

    do_predict: bool = option(False, "Write the answers to files.")
    predict_batch_size: int = option(8, "Examples in each prediction step.", minimum=1)


class TrainOptions(Options):
    """Training"""

    train_batch_size: int = option(32, "Examples in each update, over all replicas.", minimum=1)
    learning_rate: float = option(5e-5, "The peak learning rate.", minimum=0)
    optimizer: str = option(
        "adam",
        "LAMB suits batches of thousands. Muon, for the blocks' matrices, suits a new model.",
        choices=("adam", "lamb", "muon"),
    )
    adam_beta_2: float = option(
        0.999, "How slowly Adam forgets the squared gradients.", minimum=0, maximum=0.99999
    )
    adam_bias_correction: bool = option(False, "Correct Adam's bias, which Google's code does not.")
    weight_decay: float = option(0.01, "For all weights but biases and LayerNorm.", minimum=0)
    gradient_accumulation_steps: int = option(
        1, "Compute each batch in this many parts, to save memory.", minimum=1, same_model=True
    )
    recompute_activations: bool = option(
        False, "Recompute each layer in the backward pass, to save memory.", same_model=True
    )
    save_checkpoints_steps: int = option(
        1000, "Steps between checkpoints.", minimum=1, same_model=True
    )
    keep_checkpoint_max: int | None = option(
        None,
        "How many of the newest checkpoints to keep; 0 keeps all. By default 5, or as the run had.",
        minimum=0,
        same_model=True,
    )
    milestone_steps: int | None = option(
        None, "Also keep a checkpoint of every so many steps, for good.", minimum=1, same_model=True
    )
    profile_steps: list[str] | None = option(
        None, "FIRST,LAST: write a profiler trace of these steps, for TensorBoard.", same_model=True
    )
    seed: int = option(
        1, "Decides new weights, the order of data, and dropout.", minimum=0, maximum=2**31 - 1
    )

    @property
    def profiled_steps(self) -> range:
        """The numbers of steps done before each of them."""
        if not self.profile_steps:
            return range(0)
        numbers = [int(part) for part in map(str, self.profile_steps) if part.strip().isdecimal()]
        if len(numbers) != len(self.profile_steps) or len(numbers) != 2 or numbers[0] > numbers[1]:
            raise UserError("--profile_steps takes the first and the last step, such as 10,20.")
        return range(max(numbers[0], 1) - 1, max(numbers[1], 1))

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.profiled_steps  # It checks the flag.


class EpochOptions(Options):
    """Schedule"""

    num_train_epochs: float = option(
        3.0, "Passes over the training data.", minimum=1e-9, same_model=True
    )
    warmup_proportion: float = option(
        0.1, "The share of the steps over which the learning rate rises.", minimum=0, maximum=1
    )


class StepOptions(Options):
    """Schedule"""

    num_train_steps: int = option(100_000, "Updates in the whole run.", minimum=1, same_model=True)
    num_warmup_steps: int = option(10_000, "Updates over which the learning rate rises.", minimum=0)
    time_budget: str | None = option(
        None,
        "In place of --num_train_steps: train for so long, such as 30m or 8h.",
        same_model=True,
        check=seconds_in,
    )
    decay_proportion: float = option(
        1.0,
        "The share of the run, at its end, over which the learning rate falls to 0.",
        minimum=0,
        maximum=1,
    )

    @property
    def length_flag(self) -> str:
        return "time_budget" if self.time_budget else "num_train_steps"

    @property
    def schedule(self) -> "Schedule":
        seconds = seconds_in(self.time_budget) if self.time_budget else None
        steps = ENDLESS if seconds else self.num_train_steps
        return Schedule(steps, self.num_warmup_steps, None, self.decay_proportion, seconds)


@dataclasses.dataclass(frozen=True)
class Schedule:
    steps: int
    warmup_steps: int
    evaluation_steps: Fraction | int | None = None  # By default, at each checkpoint.
    decay_proportion: float = 1.0
    seconds: float | None = None  # A time budget, which ends the run before `steps` does.
    # Only for the log: how many steps read the data once, and the step at which they began on it.
    steps_per_pass: float = math.inf
    data_since: int = 0

    @property
    def length(self) -> dict[str, float]:
        """As a run's record has it."""
        return {"seconds": self.seconds} if self.seconds else {"steps": self.steps}

    def passes_at(self, step: int) -> float:
        return (step - self.data_since) / self.steps_per_pass

    def evaluates_at(self, step: int) -> bool:
        interval = self.evaluation_steps or self.steps
        return step == self.steps or step == math.ceil(step // interval * interval)

    @classmethod
    def of_epochs(cls, examples: int, batch_size: int, options: EpochOptions) -> "Schedule":
        steps = max(1, int(examples / batch_size * options.num_train_epochs))
        epoch = Fraction(examples, batch_size)
        return cls(
            steps, int(steps * options.warmup_proportion), epoch, steps_per_pass=float(epoch)
        )


class SupervisedOptions(NamedTuple):
    train: TrainOptions
    epochs: EpochOptions
    table: TableOptions  # The model remembers the columns that it was trained on.


@dataclasses.dataclass(frozen=True)
class FineTuneOptions:
    """A fine-tuning command's flags, checked and grouped."""

    command: CommandLine
    task_name: str
    task: Mapping[str, Any]  # The task's own flags that were given.
    trains: bool
    evaluates: bool
    splits: Sequence[str]  # To read.
    files: FileOptions
    model: ModelOptions
    run: RunOptions
    predict_batch_size: int
    training: SupervisedOptions
    recipes: RecipeOptions
    export: ExportOptions
    devices: DeviceOptions
    inputs: Inputs
    writes_records: bool  # Only where Google's scripts would, since records hold all the texts.
    scores_every_row: bool  # As Google's scripts do, even a dev row that is also a training row.
    is_by_recipe: bool = False  # Whether the auto recipe has chosen the flags that were not typed.
