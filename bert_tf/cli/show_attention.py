"""Write a page that shows which tokens attend to which, by layer and head.

bert-tf show_attention --init_checkpoint=uncased_L-12_H-768_A-12 --text='The cat licked its paw.'
"""

from bert_tf.workflows.jobs import AttentionJob

JOB = AttentionJob


def run(job: AttentionJob) -> None:
    from bert_tf.workflows import inspection

    inspection.show_attention(job)
