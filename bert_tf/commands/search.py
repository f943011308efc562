"""Index a table and search it by meaning, or score pairs.

bert-tf search --input_file=faq.csv --id_column=id --index_dir=index
bert-tf search --index_dir=index --query='Where is my parcel?'
bert-tf search --index_dir=index --query_file=asked.csv --do_eval
bert-tf search --index_dir=index --add_file=new.csv --remove=F3
bert-tf search --pairs_file=pairs.csv

The model follows the language of the texts, unless --init_checkpoint names one, such as a run of
run_embedder, or its ONNX export.
"""

from bert_tf.checkpoints.options import ModelOptions
from bert_tf.commands.flags import Flags, names_in
from bert_tf.commands.unused import refuse_idle, refuse_typed
from bert_tf.inference.options import EngineOptions
from bert_tf.readers.options import TableOptions
from bert_tf.search.options import RankingOptions, SearchOptions

GROUPS = (SearchOptions, RankingOptions, ModelOptions, EngineOptions, TableOptions)
IDLE_FLAGS = {"number_columns": "is for a classifier's --head", "offsets": "is for a tagger"}


def run(flags: Flags) -> None:
    refuse_idle(flags, IDLE_FLAGS)
    options = flags[SearchOptions]
    ranking = flags[RankingOptions]
    _refuse_unused(flags, options, ranking)

    from bert_tf.search.command import search

    search(options, ranking, flags[ModelOptions], flags[TableOptions], flags[EngineOptions].engine)


def _refuse_unused(flags: Flags, options: SearchOptions, ranking: RankingOptions) -> None:
    if not options.has_query:
        names = names_in([RankingOptions])
        if options.duplicates:
            names.remove("min_score")
        refuse_typed(flags, names, "is not stored in an index: it goes with a query")
    if options.do_eval or not options.has_query:
        refuse_typed(flags, ["top_k"], "counts the hits that are printed, and here none are")
    if not ranking.reranker:
        refuse_typed(flags, ["rerank_depth"], "is for --reranker")
    if not (options.input_file or options.pairs_file):
        names = {"pooling", *names_in([ModelOptions])} - {"init_checkpoint"}
        refuse_typed(flags, names, "is for a new index: this one holds its model")
    if not (options.input_file or options.add_file):
        refuse_typed(flags, ["id_column"], "is for --input_file or --add_file")
    if options.pairs_file:
        refuse_typed(flags, ["index_dir"], "is not used to score pairs")
    if not any(name.endswith("_file") for name in options.non_default()):
        refuse_typed(flags, names_in([TableOptions]), "is for reading a file, and none is given")
