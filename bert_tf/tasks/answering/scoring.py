"""Scores answers with SQuAD's own scripts, as the Model Garden has them."""

from collections.abc import Iterable

from bert_tf.tasks.answering.task import Answering
from bert_tf.tasks.review import Mistake, Review, share
from bert_tf.tasks.scoring import Scoring
from bert_tf.tasks.task import Arrays, Examples
from bert_tf.text.characters import CharacterClass, class_of, is_ideograph


class AnsweringScoring(Scoring[Answering]):
    unit = "questions"
    metrics = ("f1", "exact_match")

    def score(self, examples: Examples, answers: Arrays) -> dict[str, float]:
        return self._scored(examples, answers["answer"])

    def _scored(self, examples: Examples, texts: Iterable[str]) -> dict[str, float]:
        from official.nlp.tools import squad_evaluate_v1_1, squad_evaluate_v2_0

        questions = [
            {"id": n, "answers": [{"text": _spaced(span.label)} for span in example.spans or ()]}
            for n, example in enumerate(examples)
        ]
        dataset = [{"paragraphs": [{"qas": questions}]}]
        predictions = dict(enumerate(map(_spaced, texts)))
        if all(example.spans for example in examples) and not self.task.version_2_with_negative:
            scores = squad_evaluate_v1_1.evaluate(dataset, predictions)
            return {"f1": scores["final_f1"], "exact_match": scores["exact_match"]}
        scores = squad_evaluate_v2_0.evaluate(dataset, predictions)
        return {"f1": scores["final_f1"] / 100, "exact_match": scores["final_exact"] / 100}

    def review(self, examples: Examples, answers: Arrays) -> Review:
        rows = zip(examples, *(answers[n] for n in ("answer", "probability", "start")), strict=True)
        wrong = []
        for example, text, probability, start in rows:
            if not self._scored([example], [text])["exact_match"]:
                first = (example.spans or ())[:1]
                expected = first[0].label if first else ""
                places = [*(span.start for span in first), *([int(start)] if text else [])]
                wrong.append(Mistake(example, expected, text, probability, places=places))
        right = share(len(examples) - len(wrong), len(examples), self.unit)
        never_answers = not any(answers["answer"]) and any(example.spans for example in examples)
        return Review(
            wrong,
            summary=f"The model answers {right} exactly. F1 also credits answers that are partly "
            "right.",
            only_answer="no answer" if never_answers else "",
        )


def _spaced(text: str) -> str:
    """The scorers count words, so Chinese characters become words, and their punctuation goes."""

    def spaced(character: str) -> str:
        if character.isascii() or class_of(character) is not CharacterClass.ALONE:
            return character
        return f" {character} " if is_ideograph(character) else " "

    return "".join(map(spaced, text)) if any(map(is_ideograph, text)) else text
