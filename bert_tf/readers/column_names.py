"""The one table of the names by which columns are found without a flag.

Names are in lower case. Where a table has several for one role, the earlier one wins.
"""

import re
from collections.abc import Collection, Iterable, Sequence

from bert_tf.readers.cells import key_of

# Texts and their labels.
TEXT = (
    "text",
    "sentence",
    "text_a",
    "sentence1",
    "review",
    "content",
    "文本",
    "内容",
    "comment_text",
)
PAIRS = (
    ("text_a", "text_b"),
    ("sentence1", "sentence2"),
    ("text1", "text2"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("#1 string", "#2 string"),
    ("question", "sentence"),
    ("question", "context"),
    ("text", "text_pair"),
)
LABEL = (
    "label",
    "labels",
    "gold_label",
    "class",
    "category",
    "target",
    "sentiment",
    "score",
    "quality",
    "is_duplicate",
    "标签",
    "类别",
    "cats",
)
ROW_ID = ("id", "idx", "index")

# Embedders and search.
QUERY = ("query", "question", "anchor", "问题")
POSITIVE = ("positive", "pos", "positives", "positive_ctxs", "positive_passages")
PASSAGE = (*POSITIVE, "passage", "document", "context", "answer", "text", "答案")
TEXT_OF_PASSAGE = ("text", "passage_text", "passage", "content", "contents")  # In a list's objects.
NEGATIVE = re.compile(r"(hard[_ ])?neg(ative)?s?[_ ]?(\d*|ctxs|passages)")
SCORE = ("score", "similarity", "label", "labels", "gold_label", "quality", "is_duplicate")
SCALE = re.compile(r".*(score|similarity|relatedness|rating).*|相似度")  # Surely not classes.
RELEVANCE = re.compile(
    r"(.+\.)?((is[_ ]?)?(rel|relevance|relevant|judge?ment|match|correct|selected|clicked)"
    r"([_ ](score|label|grade|level))?|has_answer|相关性?)"
)
JUDGED_PASSAGES = (
    ("passages.passage_text", "passages.is_selected"),  # MS MARCO
    ("ctxs.text", "ctxs.has_answer"),  # DPR's retriever
)
RIGHT_ANSWER = ("answer_id", "doc_id", "document_id", "expected", "relevant", "label")
NUMBERING = re.compile(r"(.*[_ ])?(id|idx|index|row|rank)|column_0")  # Never a judgement.

# Taggers.
WORDS = ("tokens", "words", "token", "word")
TAGS = ("tags", "ner_tags", "labels", "tag", "ner_tag", "ner", "label", "pos_tags", "upos")
ENTITIES = (
    "entities",
    "spans",
    "label",
    "labels",
    "ents",
    "annotations",
    "annotation",
    "entity_list",
)
_ID_ENDING = r"[ _-]?(#|id|idx|index|no\.?|num|number)?"
SENTENCE_ID = re.compile(f"sent(ence)?{_ID_ENDING}")
DOCUMENT_ID = re.compile(f"(doc|document|file){_ID_ENDING}")

# Questions on passages. SQuAD's name comes first; then those of CMRC, MRQA and tables.
CONTEXT = ("context", "context_text", "passage")
QUESTION = ("question", "query_text", "query")
QUESTION_ID = ("id", "query_id", "qid", "question_id")
ANSWERS = ("answers", "answer", "answer_text")

# The attributes of the examples that a fork's processor makes.
PROCESSOR_TEXT = ("text_a", "text", "words", "tokens")
PROCESSOR_PAIR = ("text_b",)
PROCESSOR_LABEL = ("label", "labels", "tags")

# A row that holds such names is a header.
ANY_TEXT = {*TEXT, *(first for first, _ in PAIRS)}
KNOWN = {*ANY_TEXT, *(second for _, second in PAIRS), *LABEL, *ROW_ID}


def first_of(wanted: Iterable[str], names: Collection[str]) -> str | None:
    return next((name for name in wanted if name in names), None)


def name_of(column: str | None, names: Sequence[str]) -> str | None:
    """The name, among lower-case `names`, of a column that a flag gives by name or by number."""
    if column is None:
        return None
    key = key_of(column)
    if key in names:
        return key
    try:
        return names[int(key)] or f"column_{key}"
    except (ValueError, IndexError):
        return key
