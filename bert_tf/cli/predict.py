"""Run a run folder or an export over a file, standard input or one text.

bert-tf predict --model_dir=run --text='The parcel never came.'
bert-tf predict --model_dir=served --input_file=new.csv --output_file=answers.tsv
"""

import sys

from bert_tf.errors import UserError
from bert_tf.workflows.jobs import PredictJob

JOB = PredictJob


def run(job: PredictJob) -> None:
    if job.stream.text is None and not job.stream.input_file and sys.stdin.isatty():
        raise UserError("There is no input. Give --text or --input_file, or pipe texts in.")

    from bert_tf.workflows import predict

    predict.run(job)
