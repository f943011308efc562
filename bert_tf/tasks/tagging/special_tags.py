"""Special tags: the classes that forks' taggers give to tokens which begin no word.

Those are a word's later tokens (X), the markers [CLS] and [SEP], and padding.
"""

import re
from collections.abc import Sequence

from bert_tf.readers import tags

PADDING = "[PAD]"
_SPECIAL = re.compile(r"[\[<_]*(x|##\w*|pad|padding|cls|sep|start|stop|end)[\]>_]*", re.IGNORECASE)


def among(labels: Sequence[str]) -> tuple[str, ...]:
    """A bare word is special only beside entity tags: X is also a part of speech."""
    found = tuple(filter(_SPECIAL.fullmatch, labels))
    others = [label for label in labels if label not in found]
    if len(others) > 1 and tags.are_entities(tags.prefixed(others)):
        return found
    return tuple(label for label in found if not label.isalpha())


def is_later_token(tag: str) -> bool:
    return "##" in tag or tag.strip("[]<>_").upper() == "X"


def lacks_padding(labels: Sequence[str]) -> bool:
    """Most forks list X, [CLS] and [SEP], and number their labels from 1 to leave 0 for padding."""
    found = among(labels)
    return bool(found) and not any("pad" in tag.lower() for tag in found)


def are_tags(labels: Sequence[str]) -> bool:
    """Whether these can only be a tagger's."""
    is_bio = tags.are_entities(labels) and any(label.startswith("B-") for label in labels)
    return is_bio or bool(among(labels))
