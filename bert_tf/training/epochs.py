"""How many passes over its rows a new head needs. The auto recipe follows this rule."""

from absl import logging

from bert_tf.model.config import BertConfig

BASE_SIZE = 12 * 768  # The layers of BERT Base, times its width.


def num_epochs(rows: int, config: BertConfig) -> int:
    """Few rows and small networks need many passes."""
    smallness = (BASE_SIZE / (config.num_hidden_layers * config.hidden_size)) ** 0.3
    fewest = 3 if rows < 50_000 else 2 if rows < 500_000 else 1
    return max(fewest, round(min(10, 9 * (300 / rows) ** 0.35) * min(smallness, 3)))


def warn_of_few_steps(steps: int, epochs: float, rows: int, config: BertConfig) -> None:
    """The three epochs of Google's BERT code were meant for thousands of rows."""
    wanted = num_epochs(rows, config)
    if steps < 200 and epochs < wanted / 2:
        logging.warning(
            f"This run makes only {steps} updates, which is usually too few to learn from. Give "
            f"--recipe=auto and leave the schedule to it, or --num_train_epochs={wanted}."
        )
