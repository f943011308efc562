"""What the model that a run started from has to say, though the run may have been resumed since."""

from absl import logging

from bert_tf.errors import UserError
from bert_tf.inference.loading import build_predictor
from bert_tf.runtime.devices import Devices
from bert_tf.tasks.encoding import EncodedSplit
from bert_tf.tasks.task import Answered, Task
from bert_tf.training.run import Run


def answered(
    run: Run, task: Task, split: EncodedSplit, devices: Devices, batch_size: int
) -> Answered:
    if not (run.initial and run.initial.tensors):
        raise UserError("This run needs the model that it starts from. Give --init_checkpoint.")
    predictor = build_predictor(run.initial, task, devices)
    return predictor.run(split, batch_size, "Asking the starting model")


def scores(
    run: Run, task: Task, dev: EncodedSplit | None, devices: Devices, batch_size: int
) -> dict[str, float]:
    """On the dev rows, if the task can answer before it is trained."""
    if not task.answers_untrained:
        return {}
    if not (dev and run.initial and run.initial.tensors):
        wanted = "--init_checkpoint" if dev else "--dev_file or --dev_fraction=0.1"
        logging.info("For the scores before and after training, give %s.", wanted)
        return {}
    return task.evaluate(answered(run, task, dev, devices, batch_size), batch_size)


def as_lines(scores: dict[str, float]) -> dict[str, float]:
    """For `eval_results.txt`, beside the trained model's."""
    return {n.replace("eval_", "before_", 1): v for n, v in scores.items() if n != "loss"}
