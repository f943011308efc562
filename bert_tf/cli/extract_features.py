"""Write the vectors of every token, or one vector for each line.

bert-tf extract_features --init_checkpoint=MODEL --input_file=lines.txt --output_file=tokens.jsonl
bert-tf extract_features --init_checkpoint=MODEL --input_file=lines.txt --output_file=lines.npy
"""

from bert_tf.workflows.jobs import FeaturesJob

JOB = FeaturesJob


def run(job: FeaturesJob) -> None:
    from bert_tf.workflows import features

    features.run(job)
