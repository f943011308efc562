"""Small tokenizers of every kind, in the files of a Hugging Face folder."""

import collections
import io
import itertools
import json
import re

import sentencepiece

from bert_tf.checkpoints.metadata import Metadata
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.checkpoints.tokenizers import stored_tokenizers
from bert_tf.text.subwords import BYTE_LETTERS
from tests.support import GOLDEN, MICRO

LINES = (GOLDEN / "tokens.jsonl").read_bytes().splitlines()
HARD_TEXTS = [json.loads(line)["text"] for line in LINES]
CORPUS = [*filter(None, (MICRO / "corpus.txt").read_text().splitlines()), *HARD_TEXTS[2:24]]
FAMILIES = (
    *("distilbert", "mpnet", "roberta", "longformer", "deberta"),
    *("xlm-roberta", "albert", "deberta-v2", "xlnet", "big_bird", "camembert", "modernbert"),
)
_BERTS = ["[CLS]", "[SEP]", "[MASK]"]
_SENTENCEPIECES = {
    "xlm-roberta": ("sentencepiece.bpe.model", {}),
    "camembert": ("sentencepiece.bpe.model", {}),
    "albert": (
        "spiece.model",
        {"control_symbols": ["<pad>", *_BERTS], "user_defined_symbols": "("},
    ),
    "deberta-v2": ("spm.model", {"control_symbols": ["[PAD]", *_BERTS[:2]], "unk_piece": "[UNK]"}),
    "xlnet": ("spiece.model", {"control_symbols": "<cls>,<sep>,<pad>,<mask>,<eod>,<eop>"}),
    "big_bird": ("spiece.model", {"control_symbols": ["<pad>", *_BERTS], "model_type": "bpe"}),
}


def read(folder, **flags):
    stored = Metadata.read(str(folder)) or Metadata()
    return stored_tokenizers.read(str(folder), stored, ModelOptions(**flags))


def write_json(folder, **files):
    for name, values in files.items():
        (folder / f"{name}.json").write_text(json.dumps(values))
    return folder


def make(folder, family="bert", rules=None, **settings):
    """The files that the family's slow tokenizer saves. `settings` go in tokenizer_config.json.

    `rules` replace SentencePiece's own normalisation: what each of some characters becomes.
    """
    folder.mkdir(exist_ok=True)
    if family in _SENTENCEPIECES:
        name, options = _SENTENCEPIECES[family]
        model = io.BytesIO()
        if rules:
            lines = (
                f"{ord(c):X}\t{' '.join(f'{ord(n):X}' for n in new)}\n" for c, new in rules.items()
            )
            (folder / "rules.tsv").write_text("".join(lines))
            options = options | {"normalization_rule_tsv": str(folder / "rules.tsv")}
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(CORPUS),
            model_writer=model,
            vocab_size=400,
            hard_vocab_limit=False,
            num_threads=1,
            minloglevel=2,
            **options,
        )
        (folder / name).write_bytes(model.getvalue())
    elif family in ("roberta", "longformer", "deberta"):
        markers = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
        _byte_pairs(folder, ["[PAD]", "[UNK]", *_BERTS] if family == "deberta" else markers)
    elif family == "modernbert":
        settings = _modern(folder) | settings
    else:
        more = "café Cafe Ada ##好 你 οδοσ 안 ##녕 <s> </s> <pad> <mask>"
        pieces = dict.fromkeys([*(MICRO / "vocab.txt").read_text().split(), *more.split()])
        (folder / "vocab.txt").write_text("".join(f"{piece}\n" for piece in pieces))
        settings = {"do_lower_case": True} | settings
    return write_json(folder, config={"model_type": family}, tokenizer_config=settings)


def _modern(folder):
    """As ModernBERT's: NFC, tokens for runs of spaces, and markers after the vocabulary."""
    _byte_pairs(folder, [])
    vocab = json.loads((folder / "vocab.json").read_text())
    merges = (folder / "merges.txt").read_text().splitlines()[1:]
    for name in ("vocab.json", "merges.txt"):
        (folder / name).unlink()
    spaces = {" " * count: len(vocab) + n for n, count in enumerate((4, 3, 2))}
    names = {role: f"[{role.upper()}]" for role in ("unk", "cls", "sep", "pad", "mask")}
    markers = {name: len(vocab) + len(spaces) + n for n, name in enumerate(names.values())}
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip"), False)
    added = [
        {"id": n, "content": text, "special": text in markers, "normalized": text in spaces} | plain
        for text, n in (spaces | markers).items()
    ]
    by_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    ends = {role: [names[role], markers[names[role]]] for role in ("cls", "sep")}
    spec = {
        "version": "1.0",
        "added_tokens": added,
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": by_bytes,
        "post_processor": {"type": "BertProcessing", **ends},
        "model": {"type": "BPE", "vocab": vocab | spaces, "merges": merges},
    }
    write_json(folder, tokenizer=spec)
    settings = {f"{role}_token": name for role, name in names.items()}
    inputs = ["input_ids", "attention_mask"]
    return settings | {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": inputs}


def _byte_pairs(folder, markers):
    """Learns merges as BPE does: the most frequent pair, again and again."""
    found = re.findall(r" ?\w+| ?[^\w\s]+|\s+", "\n\n".join(CORPUS))
    words = collections.Counter(" ".join(BYTE_LETTERS[b] for b in w.encode()) for w in found)
    merges = []
    for _ in range(150):
        pairs = collections.Counter()
        for word, count in words.items():
            for pair in itertools.pairwise(word.split()):
                pairs[" ".join(pair)] += count
        merges.append(best := max(pairs, key=pairs.get))
        pattern, joined = re.compile(rf"(?<!\S){re.escape(best)}(?!\S)"), best.replace(" ", "")
        words = {pattern.sub(joined.replace("\\", r"\\"), w): n for w, n in words.items()}
    pieces = [*markers, *BYTE_LETTERS, *(merge.replace(" ", "") for merge in merges)]
    write_json(folder, vocab={piece: number for number, piece in enumerate(pieces)})
    (folder / "merges.txt").write_text("\n".join(["#version: 0.2", *merges, ""]))
