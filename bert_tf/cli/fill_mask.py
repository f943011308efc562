"""Propose words for each [MASK], and say whether a second text follows the first.

bert-tf fill_mask --init_checkpoint=uncased_L-12_H-768_A-12 --text='Paris is the [MASK] of France.'
"""

from bert_tf.errors import UserError
from bert_tf.text.vocabulary import MASK
from bert_tf.workflows.jobs import FillMaskJob

JOB = FillMaskJob


def run(job: FillMaskJob) -> None:
    if MASK not in job.texts.text and not job.texts.text_pair:
        raise UserError(f"Put {MASK} in --text, or give --text_pair to ask whether it follows.")

    from bert_tf.workflows import inspection

    inspection.fill_mask(job)
