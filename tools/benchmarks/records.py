"""Pre-training instances a second, from reading the corpus to closing the file."""

import os
import random
import tempfile
import time

from official.nlp.data import create_pretraining_data as garden
from official.nlp.tools import tokenization

from bert_tf.workflows import pretraining_data
from bert_tf.workflows.jobs import PretrainingDataJob


def bert_tf(corpus: str, vocab_file: str, dupe_factor: int, copies: int = 1) -> list[float]:
    with tempfile.TemporaryDirectory() as scratch:
        files = {"input_file": ",".join([corpus] * copies), "output_file": f"{scratch}/records"}
        job = PretrainingDataJob.of({"vocab_file": vocab_file, "dupe_factor": dupe_factor, **files})
        start = time.perf_counter()
        instances = pretraining_data.run(job)["instances"]
        return [instances / (time.perf_counter() - start)]


def bert_tf_on_ten_copies(corpus: str, vocab_file: str, dupe_factor: int) -> list[float]:
    return bert_tf(corpus, vocab_file, dupe_factor, copies=10)


def tf_models_official(corpus: str, vocab_file: str, dupe_factor: int) -> list[float]:
    with tempfile.TemporaryDirectory() as scratch:
        start = time.perf_counter()
        tokenizer = tokenization.FullTokenizer(vocab_file)
        as_unicode = garden.get_processor_text_fn(False, True)
        settings = 128, dupe_factor, 0.1, 0.15, 20, random.Random(12345)
        instances = garden.create_training_instances([corpus], tokenizer, as_unicode, *settings)
        output = [os.path.join(scratch, "records")]
        garden.write_instance_to_example_files(instances, tokenizer, 128, 20, output, False, False)
        return [len(instances) / (time.perf_counter() - start)]
