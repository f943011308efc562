"""Index a table and search it by meaning, or score pairs.

bert-tf search --input_file=faq.csv --id_column=id --index_dir=index
bert-tf search --index_dir=index --query='Where is my parcel?'
bert-tf search --index_dir=index --add_file=new.csv --remove=F3
bert-tf search --pairs_file=pairs.csv

The model follows the language of the texts, unless --init_checkpoint names one, such as a run of
run_embedder.
"""

from bert_tf.checkpoints.options import ModelOptions
from bert_tf.commands.flags import Flags
from bert_tf.errors import UserError
from bert_tf.inference.options import EngineOptions
from bert_tf.readers.options import TableOptions
from bert_tf.search.options import RankingOptions, SearchOptions

GROUPS = (SearchOptions, RankingOptions, ModelOptions, EngineOptions, TableOptions)


def run(flags: Flags) -> None:
    options, ranking = flags[SearchOptions], flags[RankingOptions]
    if not (options.has_query or options.queries_file):
        for name in sorted(ranking.given().keys() - {"min_score" * options.duplicates}):
            raise UserError(
                f"--{name} is not stored in an index. Give it with --query or --queries_file."
            )

    from bert_tf.search.command import search

    search(options, ranking, flags[ModelOptions], flags[TableOptions], flags[EngineOptions].engine)
