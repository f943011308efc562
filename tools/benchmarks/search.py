"""The studies of docs/search.md. Models and derived files are kept in --work_dir.

python -m tools.benchmarks.search squad trec peer_score million --data_dir=data
"""

import json
import random
import statistics
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

import bert_tf
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.commands import console, main
from bert_tf.readers import questions
from bert_tf.search import store
from bert_tf.search.contents import Contents
from bert_tf.search.embedder import Embedder
from bert_tf.tasks import retrieval
from tools.benchmarks import trust
from tools.benchmarks.harness import Call, Harness
from tools.benchmarks.timing import BATCH_SIZE, seconds

DATA_DIR = flags.DEFINE_string("data_dir", "data", "Holds squad/ and trec/.")
WORK_DIR = flags.DEFINE_string("work_dir", "runs/search", "Keeps models and derived files.")
TORCH_PYTHON = flags.DEFINE_string("torch_python", None, "A Python with peers/requirements.txt.")
MODEL = flags.DEFINE_string("model", "uncased_L-2_H-128_A-2", "The model to start from.")
RATE = flags.DEFINE_float("learning_rate", 3e-4, "For both contenders.")
EPOCHS = flags.DEFINE_float("epochs", 1, "Passes over the training rows.")
SEED = flags.DEFINE_integer("seed", 1, "Of training.")
RERANKED = flags.DEFINE_integer("reranked", 300, "How many questions are also reranked.")
VECTORS = flags.DEFINE_integer("vectors", 1_000_000, "For million.")
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
_PEER = "peers.pytorch_sentences.training"


def _work(name: str) -> Path:
    folder = Path(WORK_DIR.value, Path(MODEL.value).name)
    folder.mkdir(parents=True, exist_ok=True)
    return folder / name


def _pairs(half: str) -> list[dict[str, Any]]:
    asked = questions.read(f"{DATA_DIR.value}/squad/dev-v1.1-part{half}.json")
    return [{"question": example.text, "context": example.pair} for example in asked]


def _pairs_file() -> Path:
    _work("pairs.jsonl").write_text("".join(json.dumps(pair) + "\n" for pair in _pairs("A")))
    return _work("pairs.jsonl")


def _line(rows: Path) -> list[str]:
    given = {"init_checkpoint": MODEL.value, "train_file": rows, "learning_rate": RATE.value}
    given |= {"num_train_epochs": EPOCHS.value, "seed": SEED.value, "adam_bias_correction": True}
    return [f"--{name}={value}" for name, value in given.items()]


def _trained(rows: Path) -> Path:
    folder = _work(f"{rows.stem}-{RATE.value}-{EPOCHS.value}-{SEED.value}")
    main.execute("run_embedder", [*_line(rows), f"--output_dir={folder}"])
    return folder


def _passages(model: Any) -> bert_tf.Index:
    return bert_tf.build_index(list(dict.fromkeys(p["context"] for p in _pairs("B"))), model)


def _show(title: str, scores: dict[str, float]) -> None:
    print(f"{title}: " + ", ".join(f"{name} {v:.4f}" for name, v in scores.items()), flush=True)


def _start() -> Path:
    """The starting model, with the length and pooling of training, for both contenders."""
    folder = _work("start")
    if not folder.exists():
        with tempfile.TemporaryDirectory() as scratch:
            idle = ["--learning_rate=0", "--num_train_epochs=1e-9", f"--output_dir={scratch}"]
            main.execute("run_embedder", [*_line(_pairs_file()), *idle])
            export = [f"--model_dir={scratch}", f"--export_dir={folder}", "--format=huggingface"]
            main.execute("export", export)
    return folder


def squad() -> None:
    """Trains on the first half of the dev set, and searches the passages of the second."""
    asked = _pairs("B")
    sample = random.Random(0).sample(asked, RERANKED.value)
    for title, model in (("Start", _start()), ("Trained", _trained(_pairs_file()))):
        index = _passages(model)
        _show(f"{title}, {len(asked)} questions on {len(index)} passages", index.evaluate(asked))
        _show(f"{title}, with keywords", index.evaluate(asked, keywords=True))
        if sample:
            _show(f"{title}, sample of {len(sample)}", index.evaluate(sample))
    if sample:
        _show("Reranked, sample", index.evaluate(sample, reranker=RERANKER, rerank_depth=10))


def trec() -> None:
    """Each test question looks for its nearest training question."""
    files = (Path(DATA_DIR.value, "trec", name) for name in ("train_5500.label", "TREC_10.label"))
    train, test = map(trust.read, files)
    _work("trec.jsonl").write_text("".join(json.dumps(row) + "\n" for row in train))
    for title, model in (("Start", MODEL.value), ("Trained", _trained(_work("trec.jsonl")))):
        _show(title, bert_tf.build_index(train, model).evaluate(test))


def _peer_arguments() -> dict[str, Any]:
    return {"folder": _start(), "pairs_file": _pairs_file(), "rate": RATE.value, "seed": SEED.value}


def peer_score() -> None:
    """Both train on the same pairs for as many steps. The same search scores both models."""
    theirs = _work(f"peer-{RATE.value}-{EPOCHS.value}-{SEED.value}")
    steps = int(len(_pairs("A")) / BATCH_SIZE * EPOCHS.value)
    call = Call(_PEER, {"steps": steps, "output": theirs})
    Harness(1, TORCH_PYTHON.value).run(call, _peer_arguments())
    for title, model in (("bert-tf", _trained(_pairs_file())), ("sentence-transformers", theirs)):
        _show(title, _passages(model).evaluate(_pairs("B")))


def _made_vectors(count: int, seed: int) -> np.ndarray:
    """Each mixes three of 20,000 topics with noise. A few directions hold most of the variance."""
    spread = (np.arange(384, dtype=np.float32) + 10) ** -0.5
    topics = retrieval.unit(np.random.default_rng(0).standard_normal((20_000, 384), "f") * spread)
    chance = np.random.default_rng(seed)
    vectors = np.empty((count, 384), np.float32)
    for part in np.array_split(vectors, -(-count // 50_000)):
        mixed = 0.6 * retrieval.unit(chance.standard_normal(part.shape, "f") * spread)
        for weight in (1, 0.5, 0.3):
            mixed += weight * topics[chance.integers(len(topics), size=len(part))]
        part[:] = retrieval.unit(mixed)
    return vectors


def million() -> None:
    """The queries are made like the vectors, and are not among them. One is asked at a time."""
    folder = Path(WORK_DIR.value, f"vectors-{VECTORS.value}")
    if not folder.exists():
        texts = [f"Made vector number {number}" for number in range(VECTORS.value)]
        contents = Contents.of_vectors(texts, _made_vectors(VECTORS.value, 1)).linked()
        bert_tf.Index(contents, Embedder(ModelOptions())).save(folder)
    opener = bert_tf.Index.open
    queries = _made_vectors(500, 2)
    print(f"Index.open: {seconds(opener, folder):.2f} s")
    print(f"With the model and a query: {seconds(lambda: opener(folder).search(['a'])):.2f} s")
    contents = store.read(str(folder))[1]
    print(f"The first vector's search: {seconds(contents.best, queries[0], 10):.2f} s")
    exact = retrieval.nearest(queries, contents.vectors, 10)
    found = [contents.best(query, 10).places for query in queries]
    print(f"Recall at 10: {np.mean(list(map(np.isin, found, exact))):.4f}")
    ours = statistics.median(seconds(contents.best, query, 10) for query in queries)
    scans = (seconds(retrieval.nearest, q[None], contents.vectors, 10) for q in queries[:30])
    scan = statistics.median(scans)
    print(f"A query: {1000 * ours:.2f} ms; exact {1000 * scan:.1f} ms; {scan / ours:.0f} times")


STUDIES = {study.__name__: study for study in (squad, trec, peer_score, million)}


def run(arguments: list[str]) -> None:
    if not arguments[1:] or set(arguments[1:]) - STUDIES.keys():
        raise app.UsageError(f"Name some of {', '.join(STUDIES)}.")
    console.set_up()
    for name in arguments[1:]:
        STUDIES[name]()


if __name__ == "__main__":
    app.run(run)
