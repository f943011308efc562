"""Make masked records for run_pretraining from prose.

  bert-tf create_pretraining_data --input_file='corpus/*.txt' --output_file=records.tfrecord \\
      --vocab_file=vocab.txt
"""

from bert_tf.cli.flags import check_globs
from bert_tf.workflows.jobs import PretrainingDataJob

JOB = PretrainingDataJob


def run(job: PretrainingDataJob) -> None:
    check_globs(job.corpus.input_file)

    from bert_tf.workflows import pretraining_data

    pretraining_data.run(job)
