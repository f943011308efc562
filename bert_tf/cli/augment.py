"""Write a training file with further, marked rows: synonyms, other words, translations.

bert-tf augment --train_file=train.csv --synonyms_file=groups.txt --output_file=more.csv
"""

from bert_tf.workflows.jobs import AugmentJob

JOB = AugmentJob


def run(job: AugmentJob) -> None:
    from bert_tf.workflows import augment

    augment.run(job)
