"""The files of `run_tagger`."""

from collections.abc import Collection, Mapping

from bert_tf.outputs import Folder
from bert_tf.readers import tagged
from bert_tf.tasks import results
from bert_tf.tasks.tagging.task import Tagging
from bert_tf.tasks.task import Answered
from bert_tf.tasks.writing import Writing

_CONLL = "predictions.conll"


class TaggingWriting(Writing[Tagging]):
    def output_names(self, splits: Collection[str]) -> list[str]:
        return [results.PREDICTIONS, _CONLL] if "test" in splits else []

    def write_outputs(self, folder: Folder, answered: Mapping[str, Answered]) -> None:
        if "test" not in answered:
            return
        examples, _, _, answers = answered["test"]
        results.write_predictions(folder, self.task, self.task.inputs(examples), answers)
        if examples[0].spans:
            word_tags = self.task.word_tags(examples, answers)
            folder.write_text(_CONLL, tagged.as_conll(examples, word_tags))
