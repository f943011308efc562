"""Fine-tune, evaluate and run a tagger of named entities or parts of speech.

bert-tf run_tagger --init_checkpoint=cased_L-12_H-768_A-12 --train_file=train.txt --output_dir=run
bert-tf run_tagger --init_checkpoint=run --test_file=sentences.txt
"""

from bert_tf.workflows.fine_tuning_jobs import TaggerJob

JOB = TaggerJob


def run(job: TaggerJob) -> None:
    job.check_files()

    from bert_tf.workflows import tagger

    tagger.run(job)
