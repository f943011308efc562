"""Propose words for each [MASK], and say whether a second text follows the first.

bert-tf fill_mask --init_checkpoint=uncased_L-12_H-768_A-12 --text='Paris is the [MASK] of France.'
"""

from absl import logging

from bert_tf.checkpoints.options import ModelOptions
from bert_tf.commands.flags import Flags
from bert_tf.commands.unused import refuse_typed
from bert_tf.errors import UserError
from bert_tf.inference.options import TextOptions
from bert_tf.options import Options, option
from bert_tf.text.vocabulary import MASK

_NO_NEXT_SENTENCE = "This model has not learned whether one sentence follows another."


class MaskOptions(Options):
    """Candidates"""

    top_k: int = option(5, "Candidates for each [MASK].", minimum=1, maximum=1000)


GROUPS = (TextOptions, MaskOptions, ModelOptions)


def run(flags: Flags) -> None:
    text = flags[TextOptions].text
    pair = flags[TextOptions].text_pair
    if MASK not in text and not pair:
        raise UserError(f"Put {MASK} in --text, or give --text_pair to ask whether it follows.")
    if MASK not in text + (pair or ""):
        refuse_typed(flags, ["top_k"], f"counts the words for a {MASK}, and the texts have none")

    import tabulate

    from bert_tf.inference.cloze import Cloze
    from bert_tf.inference.loading import open_pretrained

    found = Cloze(open_pretrained(flags[ModelOptions])).fill(text, pair, flags[MaskOptions].top_k)
    rows = [
        [number, candidate["piece"], f"{candidate['probability']:.4f}"]
        for number, candidates in enumerate(found["masks"], 1)
        for candidate in candidates
    ]
    if rows:
        print(tabulate.tabulate(rows, ["mask", "token", "probability"], disable_numparse=True))
    if found["next_sentence"] is not None:
        print(f"next_sentence = {found['next_sentence']:.4f}")
    elif not rows:
        raise UserError(f"{_NO_NEXT_SENTENCE} Put {MASK} in a text, or use one of BERT's releases.")
    elif pair:
        logging.warning(_NO_NEXT_SENTENCE)
