"""What is done with an index, and how its hits are ranked."""

from bert_tf.errors import UserError
from bert_tf.options import Options, option

NEAR_EQUAL = 0.9


class RankingOptions(Options):
    """Ranking"""

    reranker: str | None = option(
        None,
        "A cross-encoder that reorders the best hits, such as cross-encoder/ms-marco-MiniLM-L6-v2.",
    )
    rerank_depth: int = option(20, "How many hits the reranker reads.", minimum=1)
    keywords: bool = option(False, "Blend in BM25 over all the columns, for codes and names.")
    min_score: float | None = option(
        None, f"Leave out what scores less. For --duplicates, {NEAR_EQUAL} by default."
    )


class SearchOptions(Options):
    """Search"""

    index_dir: str | None = option(None, "The index to write or to use. It holds its model.")
    input_file: str | None = option(
        None, "What to index: a table, a text on each line, or a folder of texts.", exists=True
    )
    id_column: str | None = option(None, "The column that is each row's key. By default, id.")
    add_file: str | None = option(
        None, "Rows to add to the index. They replace those with the same ids.", exists=True
    )
    remove: list[str] | None = option(
        None, "The ids of rows to delete; or their row numbers, if the index has no key."
    )
    query: str | None = option(None, "Print the rows that are most like this text.")
    query_file: str | None = option(None, "Print the hits of many queries.", exists=True)
    do_eval: bool = option(
        False,
        "Score the search instead. Each query of --query_file needs the id or text of its answer.",
    )
    relevance_column: str | None = option(
        None,
        "For --do_eval, the column in which 0 marks a wrong answer, or 'none'. By default, one "
        "such as relevance or score.",
    )
    duplicates: bool = option(False, "Print the pairs of rows that are nearly equal.")
    top_k: int = option(5, "Results for each query.", minimum=1)
    pairs_file: str | None = option(
        None,
        "Print each pair's cosine, and the correlation with its label if it has one.",
        exists=True,
    )
    pooling: str | None = option(
        None,
        "By default a sentence-transformers model's own, or else mean.",
        choices=("mean", "max", "cls"),
    )

    @property
    def has_query(self) -> bool:
        return self.query is not None or bool(self.query_file)

    @property
    def changes(self) -> bool:
        return bool(self.add_file or self.remove)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.has_query and self.duplicates:
            raise UserError("Give a query or --duplicates, not both: each prints its own table.")
        if self.do_eval and (self.query is not None or not self.query_file):
            raise UserError("--do_eval scores the queries of --query_file. Give that, not --query.")
        if self.relevance_column and not self.do_eval:
            raise UserError("--relevance_column is for scoring. Add --do_eval, or drop it.")
        if self.changes and (self.input_file or not self.index_dir):
            raise UserError("--add_file and --remove change an index. Give only its --index_dir.")
        if not self._is_a_whole_job():
            raise UserError(
                "Give --input_file and --index_dir to index; --query, --query_file or "
                "--duplicates with either of them; --index_dir with --add_file or --remove; or "
                "--pairs_file alone."
            )

    def _is_a_whole_job(self) -> bool:
        has_action = self.has_query or self.duplicates or self.changes
        if self.pairs_file:
            return not (self.input_file or has_action)
        if has_action:
            return bool(self.input_file or self.index_dir)
        return bool(self.input_file and self.index_dir)


class ServedIndexOptions(Options):
    """Search"""

    index_dir: str | None = option(
        None, "An index to search at /v1/search. Changes to it are picked up.", exists=True
    )
