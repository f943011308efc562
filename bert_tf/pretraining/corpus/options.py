"""How prose is read, and how it becomes records."""

from bert_tf import storage
from bert_tf.errors import UserError
from bert_tf.options import Options, option
from bert_tf.readers.options import encoding_option

SENTENCE_OBJECTIVES = ("next_sentence", "sentence_order", "none")
_GOOGLE_MASKS = 20


class CorpusOptions(Options):
    """Corpus"""

    input_file: str | None = option(
        None, "Comma-separated files, globs or folders; .gz, .bz2, .xz and .zst too."
    )
    input_format: str = option(
        "auto",
        "sentences: one on each line, a blank line between documents. paragraphs: the same, but "
        "lines are split into sentences. files: each file is a document of paragraphs. auto "
        "recognises wikiextractor, wikitext, JSON and tables, and otherwise splits long lines.",
        choices=("auto", "sentences", "paragraphs", "files", "wikiextractor", "wikitext", "jsonl"),
    )
    text_column: str | None = option(
        None, "The column of a table or of JSON that holds the documents, unless it is named text."
    )
    language: str = option("en", "The language whose abbreviations do not end a sentence.")
    encoding: str | None = encoding_option()

    @property
    def paths(self) -> list[str]:
        return storage.matching(self.input_file or "", in_folders=True)


class InstanceOptions(Options):
    """Records"""

    max_seq_length: int = option(128, "Tokens in a record.", minimum=5, maximum=65_536)
    max_predictions_per_seq: int | None = option(
        None,
        "The most masked tokens in a record. By default 20, or as many as --masked_lm_prob needs.",
        minimum=1,
    )
    masked_lm_prob: float = option(0.15, "The share of tokens to mask.", minimum=0, maximum=1)
    short_seq_prob: float = option(
        0.1, "The share of documents that are cut into shorter records.", minimum=0, maximum=1
    )
    dupe_factor: int = option(10, "Passes over the corpus, each masked afresh.", minimum=1)
    random_seed: int = option(12345, "Decides the pairs, the masks and the order.")
    do_whole_word_mask: bool = option(False, "Mask all the word pieces of a word together.")
    word_segmenter: str = option(
        "jieba",
        "What finds Chinese words for --do_whole_word_mask. spaces: the text is already segmented.",
        choices=("jieba", "spaces", "none"),
    )
    sentence_objective: str = option(
        "next_sentence",
        "What run_pretraining will be given for this flag. sentence_order makes only consecutive "
        "pairs, and none makes single texts.",
        choices=SENTENCE_OBJECTIVES,
    )
    original_order: bool = option(
        False, "Make exactly the records of Google's BERT code: in one process, all in memory."
    )

    @property
    def wanted_masks(self) -> int:
        """In a full record."""
        return round(self.max_seq_length * self.masked_lm_prob)

    @property
    def most_masks(self) -> int:
        usual = _GOOGLE_MASKS if self.original_order else max(_GOOGLE_MASKS, self.wanted_masks)
        return self.max_predictions_per_seq or usual

    @property
    def segmenter(self) -> str:
        wanted = self.do_whole_word_mask and not self.original_order
        return self.word_segmenter if wanted else "none"


class ShardingOptions(Options):
    """Output"""

    eval_fraction: float = option(
        0.01, "The share of the documents to hold out.", minimum=1e-15, maximum=0.999_999
    )
    num_shards: int | None = option(
        None, "Write OUTPUT_FILE-00000-of-0000N and so on instead.", minimum=1, maximum=99_999
    )
    num_workers: int | None = option(None, "Processes to use. By default, one a core.", minimum=1)
    beam_runner: str | None = option(None, "Run on Apache Beam, such as DataflowRunner.")
    beam_options: str = option("", "More flags for the runner, as one quoted string.")


class ShardOptions(ShardingOptions):
    """Output"""

    output_file: str = option("", "Comma-separated record files.", required=True)
    output_eval_file: str | None = option(
        None, "Hold --eval_fraction of the documents out, and write their records here."
    )

    @property
    def paths(self) -> list[str]:
        paths = [path.strip() for path in self.output_file.split(",")]
        count = self.num_shards
        return [f"{paths[0]}-{n:05}-of-{count:05}" for n in range(count)] if count else paths

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.num_shards and "," in self.output_file:
            raise UserError("With --num_shards, give one --output_file.")
        if "," in (self.output_eval_file or ""):
            raise UserError("--output_eval_file takes one name, without a comma.")
        if "" in self.paths or len(set(self.paths)) < len(self.paths):
            raise UserError("--output_file has an empty or a repeated name. Remove it.")


class VocabularyOptions(Options):
    """Vocabulary"""

    output_file: str | None = option(None, "Learn a new vocabulary, and write it here.")
    vocab_size: int = option(30_000, "The most tokens in a new vocabulary.", minimum=200)
    output_dir: str | None = option(
        None, "Add words to --init_checkpoint, and write the new model here."
    )
    words_file: str | None = option(None, "The words to add, one on each line.", exists=True)
    num_new_words: int = option(
        500, "Without --words_file, add this many frequent words of the corpus.", minimum=1
    )
