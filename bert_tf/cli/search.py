"""Index sentences and search them by meaning, or score pairs.

bert-tf search --input_file=sentences.txt --index_dir=index
bert-tf search --index_dir=index --query='Where is my parcel?'
bert-tf search --pairs_file=pairs.csv

The model is sentence-transformers/all-MiniLM-L6-v2 unless --init_checkpoint names another. Raw
[CLS] vectors of a plain BERT are poor for this.
"""

from bert_tf.workflows.jobs import SearchJob

JOB = SearchJob


def run(job: SearchJob) -> None:
    from bert_tf.workflows import search

    search.run(job)
