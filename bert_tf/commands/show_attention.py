"""Write a page that shows which tokens attend to which, by layer and head.

bert-tf show_attention --init_checkpoint=uncased_L-12_H-768_A-12 --text='The cat licked its paw.'
"""

from absl import logging

from bert_tf.checkpoints.options import ModelOptions
from bert_tf.commands.flags import Flags
from bert_tf.inference.options import TextOptions
from bert_tf.options import Options, option


class PageOptions(Options):
    """Page"""

    output_file: str = option("attention.html", "The page to write.")


GROUPS = (TextOptions, PageOptions, ModelOptions)


def run(flags: Flags) -> None:
    from bert_tf.inference.attention import write_page
    from bert_tf.inference.loading import open_pretrained

    texts = flags[TextOptions]
    path = flags.typed.get("output_file")  # The default may replace only a page of ours.
    path = write_page(open_pretrained(flags[ModelOptions]), texts.text, texts.text_pair, path)
    logging.info("Wrote %s", path)
