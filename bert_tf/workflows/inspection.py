"""`fill_mask` and `show_attention`: what a model makes of one text."""

import tabulate
from absl import logging

from bert_tf.errors import UserError
from bert_tf.inference import attention
from bert_tf.inference.cloze import Cloze
from bert_tf.inference.devices import connect
from bert_tf.inference.options import DeviceOptions
from bert_tf.model.folder import Source, open_source
from bert_tf.model.options import ModelOptions
from bert_tf.workflows.jobs import AttentionJob, FillMaskJob


def fill_mask(job: FillMaskJob) -> None:
    found = Cloze(_open(job.model)).fill(job.texts.text, job.texts.text_pair, job.masks.top_k)
    rows = [
        [number, candidate["piece"], f"{candidate['probability']:.4f}"]
        for number, candidates in enumerate(found["masks"], 1)
        for candidate in candidates
    ]
    if rows:
        print(tabulate.tabulate(rows, ["mask", "piece", "probability"], disable_numparse=True))
    if found["next_sentence"] is not None:
        print(f"next_sentence = {found['next_sentence']:.4f}")
    elif job.texts.text_pair:
        logging.warning("This model has not learned whether one sentence follows another.")


def show_attention(job: AttentionJob) -> None:
    attention.write_page(
        _open(job.model), job.texts.text, job.texts.text_pair, job.page.output_file
    )
    logging.info("Wrote %s", job.page.output_file)


def _open(options: ModelOptions) -> Source:
    if not options.init_checkpoint:
        raise UserError("Give --init_checkpoint, such as uncased_L-12_H-768_A-12.")
    connect(DeviceOptions())
    return open_source(options)
