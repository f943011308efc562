"""What a tagger's labels mean, however the model spells them."""

import dataclasses
from collections.abc import Sequence

from bert_tf.readers import tags
from bert_tf.readers.labels import label_ids
from bert_tf.tasks.tagging.special_tags import is_later_token
from bert_tf.tasks.task import Examples

Role = tuple[
    str | None, bool, bool
]  # A tag's kind of entity, and whether it begins and closes one.


class Scheme:
    def __init__(self, labels: Sequence[str], special: Sequence[str]) -> None:
        self._special = special
        words = iter(tags.prefixed([label for label in labels if label not in special]))
        # The labels as the readers give them: a model may have a bare B, or PER-B.
        self.tags = [label if label in special else next(words) for label in labels]
        self.roles: list[Role] = [tags.parse("O" if tag in special else tag) for tag in self.tags]
        self.by_role = {tags.parse(tag): tag for tag in reversed(self.tags) if tag not in special}
        self.has_entities = tags.are_entities(self.by_role.values())
        # The class of a word's later tokens, such as X; or -1.
        self.later_token = next(map(labels.index, filter(is_later_token, special)), -1)

    def may_follow(self, before: str, tag: str) -> bool:
        last_kind, _, was_closed = tags.parse(before)
        kind, begins, _ = tags.parse(tag)
        has_begin_tag = (kind, True, False) in self.by_role
        if begins or before in self._special or not has_begin_tag:
            return True
        return kind == last_kind and not was_closed

    def classes_in(self, examples: Examples) -> dict[str, tuple[int, int]]:
        """For each tag in the examples, the class of a word's first token and of its later ones."""
        first_rows = {
            span.label: example
            for example in reversed(examples)
            for span in example.spans or ()
            if span.label
        }
        numbers = {tag: number for number, tag in enumerate(self.tags)}

        def spelled(tag: str) -> str:
            return tag if tag in numbers else self.by_role.get(tags.parse(tag), tag)

        rows = [dataclasses.replace(row, label=spelled(tag)) for tag, row in first_rows.items()]
        classes = {"": (0, 0)}  # Of a word without a tag, which gets no weight.
        for tag, number in zip(first_rows, label_ids(rows, self.tags), strict=True):
            inside = spelled(tags.inside(self.tags[number]))
            classes[tag] = number, numbers.get(inside, number)
        return classes
