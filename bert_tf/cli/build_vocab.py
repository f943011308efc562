"""Learn a WordPiece vocabulary, or add your domain's words to a model.

  bert-tf build_vocab --input_file='corpus/*.txt' --output_file=vocab.txt --vocab_size=30000
  bert-tf build_vocab --init_checkpoint=uncased_L-12_H-768_A-12 --words_file=words.txt \\
      --output_dir=extended
"""

from bert_tf.cli.flags import check_globs
from bert_tf.workflows.jobs import VocabularyJob

JOB = VocabularyJob


def run(job: VocabularyJob) -> None:
    check_globs(job.corpus.input_file)

    from bert_tf.workflows import vocabulary

    (vocabulary.extend if job.vocabulary.output_dir else vocabulary.learn)(job)
