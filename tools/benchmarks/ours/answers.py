"""Raw text to answers, with a run folder or an export."""

import bert_tf
from tools.benchmarks.timing import BATCH_SIZE, answering


def predictor(model: str, texts_file: str, one_by_one: bool, use_tpu: bool = False) -> list[float]:
    loaded = bert_tf.load(model, **({"use_tpu": True} if use_tpu else {}))
    return answering(lambda a, b: loaded.predict(a, b, BATCH_SIZE), texts_file, one_by_one)
