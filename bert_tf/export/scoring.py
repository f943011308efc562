"""Compares an export with its model on the dev rows, and refuses one that has lost too much."""

import statistics
import time
from typing import Any

import tabulate

from bert_tf import storage
from bert_tf.errors import UserError
from bert_tf.export.options import DEFAULT_MAX_DROP
from bert_tf.inference.networks import Arrays
from bert_tf.inference.predictor import Predictor
from bert_tf.tasks.scoring import Scoring
from bert_tf.tasks.table import scoring_of
from bert_tf.tasks.task import Examples

_WARM_UP_ROWS = 32
_TIMED_REQUESTS = 30


def check_score(
    predictor: Predictor, export: Predictor, path: str, dev: Examples, max_drop: float | None
) -> None:
    scoring = scoring_of(predictor.task)
    dev = predictor.rows_to_score(dev)
    size = sum(weight.numpy().nbytes for weight in predictor.model.named_weights().values())
    before = _measure("run folder", predictor, size, scoring, dev)
    after = _measure("export", export, storage.size(path), scoring, dev)
    print(tabulate.tabulate([before, after], "keys", floatfmt=".4g"))

    metric = scoring.metrics[0]
    change = after[metric] - before[metric]
    print(f"The export changes {metric} by {change:+.4f} on {len(dev):,} dev rows.")
    max_drop = DEFAULT_MAX_DROP if max_drop is None else max_drop
    is_kept = round(-change, 9) <= max_drop  # False for NaN too.
    if not is_kept:
        raise UserError(
            f"The export lowers {metric} by {-change:.4f}, which is more than "
            f"--max_score_drop={max_drop}, so nothing was exported. Allow a larger drop, give int8 "
            "a --calibration_file like the dev rows, or keep more bits: --quantize=bfloat16 or "
            "--format=onnx."
        )


def _measure(
    name: str, predictor: Predictor, size: int, scoring: Scoring[Any], dev: Examples
) -> dict[str, Any]:
    """A row of the printed table."""

    def timed(examples: Examples) -> tuple[float, Arrays]:
        start = time.perf_counter()
        answers = predictor.answer(examples)
        return time.perf_counter() - start, answers

    predictor.expect(dev, times=1)
    timed(dev[:_WARM_UP_ROWS])  # The first call traces, and allocates.
    latency = statistics.median(timed([example])[0] for example in dev[:_TIMED_REQUESTS])
    seconds, answers = timed(dev)
    speed = {"ms for one text": 1000 * latency, "texts a second": len(dev) / seconds}
    return {"": name, "MB": size / 1e6, **speed, **scoring.score(dev, answers)}
