"""Learn a WordPiece vocabulary, or add your domain's words to a model.

  bert-tf build_vocab --input_file='corpus/*.txt' --output_file=vocab.txt --vocab_size=30000
  bert-tf build_vocab --init_checkpoint=uncased_L-12_H-768_A-12 --words_file=words.txt \\
      --output_dir=extended
"""

from bert_tf.checkpoints.options import ModelOptions
from bert_tf.commands.flags import Flags, check_globs
from bert_tf.commands.unused import refuse_typed
from bert_tf.errors import UserError
from bert_tf.pretraining.corpus.options import CorpusOptions, VocabularyOptions

GROUPS = (VocabularyOptions, CorpusOptions, ModelOptions)


def run(flags: Flags) -> None:
    options = flags[VocabularyOptions]
    corpus = flags[CorpusOptions]
    model = flags[ModelOptions]
    if model.init_checkpoint:
        is_whole = options.output_dir and bool(corpus.input_file) != bool(options.words_file)
    else:
        is_whole = options.output_file and corpus.input_file and not options.words_file
    if not is_whole or (options.output_file and options.output_dir):
        raise UserError(
            "To learn a vocabulary, give --input_file and --output_file. To add words, give "
            "--init_checkpoint, --output_dir, and either --words_file or --input_file."
        )
    if options.output_dir:
        refuse_typed(flags, ["vocab_size"], "is for a new vocabulary: see --num_new_words")
    else:
        refuse_typed(flags, ["vocab_file", "bert_config_file"], "is for adding words to a model")
    if options.words_file or not options.output_dir:
        refuse_typed(flags, ["num_new_words"], "is for adding the words of --input_file to a model")
    check_globs(corpus.input_file, in_folders=True)

    from bert_tf.pretraining import vocabularies

    if options.output_dir:
        vocabularies.extend(options, corpus, model)
    else:
        vocabularies.learn(options, corpus, model)
