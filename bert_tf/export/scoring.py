"""Compares an export with its model on the dev rows, and refuses one that has lost too much."""

import statistics
import time
from typing import Any

import tabulate

from bert_tf import storage
from bert_tf.errors import UserError
from bert_tf.export.options import USUAL_DROP, FormatOptions
from bert_tf.inference.interface import Predictor
from bert_tf.inference.predictor import ModelPredictor
from bert_tf.tasks.table import scoring_of
from bert_tf.tasks.task import Examples

_BATCH_SIZE, _TIMED_REQUESTS = 32, 30


def check_score(
    predictor: ModelPredictor, export: Predictor, path: str, dev: Examples, form: FormatOptions
) -> None:
    task: Any = predictor.task
    dev = predictor.rows_to_score(dev, task)
    size = sum(weight.numpy().nbytes for weight in predictor.model.named_weights().values())
    before = _measure("run folder", predictor, size, task, dev)
    after = _measure("export", export, storage.size(path), task, dev)
    print(tabulate.tabulate([before, after], "keys", floatfmt=".4g"))

    metric, given = scoring_of(task).metrics[0], form.max_score_drop
    drop, most = before[metric] - after[metric], USUAL_DROP if given is None else given
    print(f"The export changes {metric} by {0 - drop:+.4f} on {len(dev):,} dev rows.")
    if round(drop, 9) <= most:
        return
    raise UserError(
        f"The export lowers {metric} by {drop:.4f}, which is more than --max_score_drop={most}, so "
        "nothing was exported. Allow a larger drop, give int8 a --calibration_file like the dev "
        "rows, or keep more bits: --quantize=bfloat16 or --format=onnx."
    )


def _measure(name: str, model: Predictor, size: int, task: Any, dev: Examples) -> dict[str, Any]:
    def timed(examples: Examples) -> tuple[float, Any]:
        start = time.perf_counter()
        answers = model.answer(examples, _BATCH_SIZE)
        return time.perf_counter() - start, answers

    timed(dev[:_BATCH_SIZE])  # The first call traces, and allocates.
    latency = statistics.median(timed([example])[0] for example in dev[:_TIMED_REQUESTS])
    seconds, answers = timed(dev)
    speed = {"ms for one text": 1000 * latency, "texts a second": len(dev) / seconds}
    return {"": name, "MB": size / 1e6, **speed, **scoring_of(task).score(dev, answers)}
