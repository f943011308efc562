"""What a command should do, and where its results go."""

import dataclasses

from bert_tf.options import Options, option


@dataclasses.dataclass(frozen=True)
class RunOptions(Options):
    """Run"""

    output_dir: str | None = option(
        None, "Where checkpoints and results go. A run that is already there is resumed."
    )
    do_train: bool = option(False, "Train.")
    do_eval: bool = option(False, "Evaluate, and write eval_results.txt.")
    eval_batch_size: int = option(8, "Examples in each evaluation step.", minimum=1)


@dataclasses.dataclass(frozen=True)
class PredictOptions(Options):
    """Prediction"""

    do_predict: bool = option(False, "Write test_results.tsv and predictions.tsv.")
    predict_batch_size: int = option(8, "Examples in each prediction step.", minimum=1)
