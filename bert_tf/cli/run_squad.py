"""Fine-tune and run a model that finds the answer to a question in a passage.

bert-tf run_squad --init_checkpoint=MODEL --train_file=train.json --output_dir=run
bert-tf run_squad --init_checkpoint=run --predict_file=dev.json
"""

from bert_tf.workflows.fine_tuning_jobs import SquadJob

JOB = SquadJob


def run(job: SquadJob) -> None:
    from bert_tf.workflows import squad

    squad.run(job)
