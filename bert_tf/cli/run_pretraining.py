"""Pre-train a new model, or go on pre-training one, on masked records.

  bert-tf run_pretraining --input_file=records.tfrecord --output_dir=run --do_train --do_eval \\
      --init_checkpoint=uncased_L-12_H-768_A-12 --num_train_steps=1000 --num_warmup_steps=100
"""

from bert_tf.cli.flags import check_globs
from bert_tf.workflows.jobs import PretrainingJob

JOB = PretrainingJob


def run(job: PretrainingJob) -> None:
    check_globs(job.records.input_file, job.records.eval_file)

    from bert_tf.workflows import pretraining

    pretraining.run(job)
