"""The techniques of fine-tuning. Their defaults leave training as in Google's BERT code."""

from typing import Any, NamedTuple

from bert_tf.errors import UserError
from bert_tf.model.config import dropout_settings
from bert_tf.options import Options, option
from bert_tf.training.budget import seconds_in


class MethodOptions(Options):
    """Method"""

    method: str = option(
        "fine_tuning",
        "'frozen' only fits a linear head to the encoder's vectors. 'contrastive' first draws the "
        "vectors of each class together. 'head_first' fine-tunes from such a head.",
        choices=("fine_tuning", "frozen", "contrastive", "head_first"),
    )
    head_penalty: float = option(
        0.1, "Holds a fitted head's weights small. Noisy labels want more.", minimum=1e-6
    )
    label_names_as_rows: bool = option(False, "A fitted head also learns each label's own words.")
    self_training: bool = option(
        False, "A fitted head also learns its most confident answers to --unlabelled_file."
    )
    time_budget: str | None = option(
        None,
        "For the auto recipe's search and its winner, such as 30m. From 2 to 7 minutes by default.",
        same_model=True,
        check=seconds_in,
    )

    @property
    def ends_with_head(self) -> bool:
        return self.method in ("frozen", "contrastive")


class RateOptions(Options):
    """What learns, and how fast"""

    layer_lr_decay: float = option(
        1.0,
        "Each layer learns at this share of the learning rate of the one above.",
        minimum=0,
        maximum=1,
    )
    freeze_layers: int | None = option(
        None, "Leave the embeddings and this many lower layers as they are.", minimum=0
    )
    gradual_unfreezing: bool = option(
        False, "Start with the head, and let the layers join from the top during the first half."
    )
    lora_rank: int | None = option(
        None,
        "Train only updates of this rank, such as 8, to the blocks' kernels, and the head. It "
        "needs about ten times the usual --learning_rate. The result is an ordinary model.",
        minimum=1,
        maximum=1024,
    )


class RegularizationOptions(Options):
    """Against overfitting"""

    head_dropout: float | None = option(
        None, "Dropout before the head. 0.1 for a new model.", minimum=0, maximum=0.9
    )
    encoder_dropout: float | None = option(
        None,
        "Dropout of hidden states and attention. By default, the config's.",
        minimum=0,
        maximum=0.9,
    )
    attention_dropout: float | None = option(
        None, "Dropout of attention alone. With 0, JAX fuses it on a GPU.", minimum=0, maximum=0.9
    )
    adversarial: str | None = option(
        None, "Also learn from the worst small change to the embeddings.", choices=("fgm", "pgd")
    )
    adversarial_epsilon: float | None = option(
        None, "That change's L2 norm in each window. 0.1 × hidden_size / 768 by default.", minimum=0
    )
    adversarial_steps: int = option(3, "PGD's steps to find it.", minimum=1, maximum=20)

    def epsilon(self, hidden_size: int) -> float:
        """The default shrinks with the width, since a narrow model stops learning at 0.1."""
        given = self.adversarial_epsilon
        return 0.1 * hidden_size / 768 if given is None else given


class StoppingOptions(Options):
    """Stopping"""

    eval_steps: int | None = option(
        None, "Steps between evaluations. By default, an epoch's.", minimum=1, same_model=True
    )
    early_stopping_patience: int | None = option(
        None, "Stop after this many evaluations without a gain, and keep the best model.", minimum=1
    )
    best_metric: str | None = option(
        None,
        "Keep the model that is best by this line of eval_results.txt, not the last. With "
        "--early_stopping_patience, the task's main score by default.",
        same_model=True,
    )


class ImbalanceOptions(Options):
    """Rare classes"""

    class_weights: str | None = option(
        None, "Weight the loss so that every class counts alike.", choices=("balanced",)
    )
    resample: str | None = option(
        None, "Repeat the rare classes' rows, or drop the common ones'.", choices=("over", "under")
    )
    focal_gamma: float = option(0.0, "Focal loss: discount easy rows. 2 is usual.", minimum=0)
    tune_thresholds: bool = option(
        False, "Choose each label's threshold on dev, and store it.", same_model=True
    )


class ConfidenceOptions(Options):
    """Confidence (fitted on held-out rows, and stored with the model)"""

    calibrate: bool = option(
        False, "Scale the probabilities so that 0.9 is right nine times in ten.", same_model=True
    )
    find_scope: bool = option(
        False, "Give answers in_scope, which is false for a text like no class.", same_model=True
    )
    target_precision: float | None = option(
        None,
        "Mark as sure as many answers as can be, with this share of them right.",
        minimum=0.01,
        maximum=0.9999,
        same_model=True,
    )


class RepeatOptions(Options):
    """Several runs"""

    folds: int | None = option(
        None,
        "Also cross-validate in this many folds, and list doubtful labels in suspects.tsv.",
        minimum=2,
        maximum=100,
        same_model=True,
    )
    trials: int | None = option(
        None,
        "Try this many learning rates, epochs and batch sizes near the given ones, on the dev "
        "rows. Then train with the best. It needs Optuna.",
        minimum=1,
        same_model=True,
    )


class DistillationOptions(Options):
    """Distillation"""

    teacher: str | None = option(
        None,
        "A trained model to imitate. Without --init_checkpoint, the student starts as it.",
        same_model=True,
    )
    student_layers: list[str] | None = option(
        None, "The layers that the student keeps: how many of the lowest, or a list such as 0,5,11."
    )
    distill_temperature: float = option(2.0, "Softens the teacher's answers.", minimum=0.01)
    distill_weight: float = option(
        0.5, "The teacher's share of the loss; labels have the rest.", minimum=0, maximum=1
    )
    distill_layers: float = option(
        0.0,
        "The weight, such as 1, of a loss on the teacher's hidden states and attention.",
        minimum=0,
    )
    unlabelled_file: str | None = option(
        None,
        "Texts without labels: for a --teacher to label, or else for a classifier's self-training. "
        "Those most worth labelling are listed in to_label.csv.",
        exists=True,
        same_model=True,
    )

    @property
    def layers(self) -> list[int] | None:
        given = self.student_layers
        if not given:
            return None
        numbers = [int(n) for n in (given if isinstance(given, list | tuple) else [given])]
        return numbers if len(numbers) > 1 else list(range(min(numbers[0], 1000)))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.distill_layers and not self.teacher:
            raise UserError("--distill_layers needs a --teacher to imitate.")
        try:
            is_good = self.layers is None or min(self.layers) >= 0
        except ValueError:
            is_good = False
        if not is_good:
            raise UserError("--student_layers takes a count, such as 6, or a list, such as 0,5,11.")


class NegativeOptions(Options):
    """Negatives"""

    hard_negatives: int = option(
        0,
        "Give each row this many more negatives: the wrong texts that the starting model finds "
        "nearest.",
        minimum=0,
        maximum=100,
    )


class RecipeOptions(NamedTuple):
    rates: RateOptions = RateOptions()
    regularization: RegularizationOptions = RegularizationOptions()
    stopping: StoppingOptions = StoppingOptions()
    imbalance: ImbalanceOptions = ImbalanceOptions()
    distillation: DistillationOptions = DistillationOptions()
    confidence: ConfidenceOptions = ConfidenceOptions()
    repeats: RepeatOptions = RepeatOptions()
    negatives: NegativeOptions = NegativeOptions()
    method: MethodOptions = MethodOptions()

    @property
    def config_changes(self) -> dict[str, Any]:
        changes: dict[str, Any] = {}
        if self.distillation.layers:
            changes["num_hidden_layers"] = len(self.distillation.layers)
        own = self.regularization
        return changes | dropout_settings(own.encoder_dropout, own.attention_dropout)


class AugmentOptions(Options):
    """Augmentation"""

    train_file: str = option("", "Labelled training rows. Never dev.", required=True, exists=True)
    output_file: str = option("", "A .tsv, .csv or .jsonl file.", required=True)
    synonyms_file: str | None = option(
        None, "Swap words for synonyms. Each line is a group: good,fine,decent", exists=True
    )
    replace_by_model: bool = option(
        False, "Swap words for those that the masked language model of --init_checkpoint proposes."
    )
    translate_command: str | None = option(
        None,
        "Translate there and back with this shell command, which gets a text on each line and "
        "gives one: 'apertium -u eng-spa | apertium -u spa-eng'",
    )
    copies: int = option(1, "New rows for each row and way of swapping.", minimum=1, maximum=100)
    replace_share: float = option(0.15, "The share of the words to swap.", minimum=0, maximum=1)
    seed: int = option(1, "Decides the words.", minimum=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.synonyms_file or self.replace_by_model or self.translate_command):
            raise UserError("Give --synonyms_file, --replace_by_model or --translate_command.")
        if not self.output_file.lower().endswith((".tsv", ".csv", ".jsonl")):
            raise UserError("--output_file must end in .tsv, .csv or .jsonl.")
