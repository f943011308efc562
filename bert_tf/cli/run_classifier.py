"""Fine-tune, evaluate and run a text classifier.

  bert-tf run_classifier --init_checkpoint=uncased_L-12_H-768_A-12 \\
      --train_file=train.csv --dev_file=dev.csv --output_dir=run
  bert-tf run_classifier --init_checkpoint=run --test_file=new.csv
"""

from bert_tf.workflows.fine_tuning_jobs import ClassifierJob

JOB = ClassifierJob


def run(job: ClassifierJob) -> None:
    job.check_files()

    from bert_tf.workflows import classifier

    classifier.run(job)
