"""Lets a release write a micro model of each kind that it was the first to store, with its answers.

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/pin_release.py tests/data/release_N

`test_released_formats.py` opens them all.
"""

import importlib
import json
import logging
import os
import pickle
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import numpy as np

import bert_tf

DATA = Path(__file__).resolve().parent / "data"
MICRO = DATA / "golden/micro"
TEXTS = ["Ada lifted the red kettle.", "Émile, the old ladder 北京 " * 6, ""]
ROWS = [(c, t) for c in ("red", "old", "shiny") for t in ("kettle", "ladder")] * 4
LABELS = {
    "single": "{colour}",
    "multi": "{colour},{thing}",
    "hierarchical": "{colour}/{thing}",
    "regression": "{number}",
}
CLASSIFIERS = {
    "single": [],
    "multi": ["--label_type=multi", "--tune_thresholds", "--pooling=mean"],
    "hierarchical": ["--label_type=hierarchical", "--pooling=attention"],
    "regression": ["--label_type=regression", "--truncation=head_tail"],
    "sliding": ["--truncation=sliding", "--window_merge=max"],
    "prompt": ["--prompt={text} the [MASK]."],
}
TRAINING = ["--max_seq_length=24", "--train_batch_size=8", "--learning_rate=3e-3"]
RECORDS = [f"--input_file={MICRO}/records.tfrecord", "--do_train", "--train_batch_size=8"]
RECORDS += ["--num_train_steps=12", "--num_warmup_steps=2", "--learning_rate=3e-3"]
STOPPABLE = [f"--eval_file={MICRO}/one_record.tfrecord", "--save_checkpoints_steps=4"]
# The commands that finish each half-finished run, from within the folder of the release.
UNFINISHED_1 = {
    "half_classifier": [
        "run_classifier",
        *TRAINING,
        "--train_file=single.tsv",
        "--dev_file=single.tsv",
        "--best_metric=loss",
    ],
    "half_pretraining": ["run_pretraining", *RECORDS, *STOPPABLE],
    "half_packed": ["run_pretraining", *RECORDS, *STOPPABLE, "--pack_records", "--dynamic_masking"],
}
UNFINISHED_2 = {
    "half_lora": [*UNFINISHED_1["half_classifier"], "--lora_rank=2"],
    "half_pretraining": UNFINISHED_1["half_packed"],
}
MARKED_TEXTS = [*TEXTS, "[E1]Ada[/E1] lifted the shiny ladder."]
RELATIVES = {
    "roberta": {"type_vocab_size": 1},  # It has byte-level BPE.
    "deberta-v2": {  # It has SentencePiece, and another kind of attention.
        "relative_attention": True,
        "position_biased_input": False,
        "pos_att_type": "c2p|p2c",
        "share_att_key": True,
        "norm_rel_ebd": "layer_norm",
        "position_buckets": 8,
    },
}
MODELS_2 = [
    *RELATIVES,
    *("crf", "calibrated", "special_tokens", "embedder"),
    *("crf_saved_model", "crf_onnx", "embedder_saved_model", "embedder_onnx"),
]
ANSWERERS_2 = ["squad_saved_model", "squad_onnx"]
QUERIES = ["the red ladder", "Ada"]
TOKEN_IDS = np.array([[2, 40, 41, 3]])


def command(*arguments):
    main = importlib.import_module("bert_tf.__main__").main
    sys.argv[1:] = arguments
    try:
        main()
    except SystemExit as stop:
        if stop.code not in (0, 128 + signal.SIGTERM):
            raise


def stop_after_the_first_evaluation(record):
    if record.getMessage().startswith("Step "):
        os.kill(os.getpid(), signal.SIGTERM)
    return True


def write_data():
    for name, label in LABELS.items():
        rows = (
            f"Ada lifted the {c} {t}.\t{label.format(colour=c, thing=t, number=len(t + c) / 4)}\n"
            for c, t in ROWS
        )
        Path(f"{name}.tsv").write_text("text\tlabel\n" + "".join(rows))
    sentences = (f"Ada B-PER\nlifted O\nthe O\n{c} B-THING\n{t} I-THING\n" for c, t in ROWS)
    Path("tags.txt").write_text("\n".join(sentences))
    config = json.loads((MICRO / "bert_config.json").read_text())
    config |= {"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 12}
    Path("config.json").write_text(json.dumps(config | {"initializer_range": 0.3}))


def write_models_1():
    new = ["--bert_config_file=config.json", f"--vocab_file={MICRO}/vocab.txt"]
    command("run_pretraining", *RECORDS, *new, "--output_dir=pretrained")
    command("run_pretraining", *RECORDS, *new, "--pre_layer_norm", "--output_dir=pre_layer_norm")
    start = ["--init_checkpoint=pretrained", *TRAINING, "--num_train_epochs=20"]
    for name, flags in CLASSIFIERS.items():
        rows = f"{name if name in LABELS else 'single'}.tsv"
        files = [f"--train_file={rows}", f"--dev_file={rows}", f"--output_dir={name}"]
        command("run_classifier", *start, *files, *flags)
    command("run_tagger", *start, "--train_file=tags.txt", "--output_dir=tagger")
    questions = [f"--train_file={MICRO}/squad_train.json", "--version_2_with_negative"]
    questions += ["--null_score_diff_threshold=9", "--max_query_length=6", "--num_train_epochs=1"]
    command("run_squad", *start, *questions, "--output_dir=squad")
    command("export", "--model_dir=multi", "--export_dir=saved_model")
    command("export", "--model_dir=tagger", "--export_dir=onnx", "--format=onnx")
    command("export", "--model_dir=single", "--export_dir=int8", "--quantize=int8")
    command("export", "--model_dir=single", "--export_dir=release", "--format=release")


def write_unfinished_runs(runs):
    """Each beside the weights that it reaches when it is not stopped."""
    import tensorflow as tf

    for name, line in runs.items():
        command(*line, "--init_checkpoint=pretrained", "--output_dir=whole")
        reader = tf.train.load_checkpoint("whole")
        names = [n for n in reader.get_variable_to_shape_map() if "/adam_" not in n]
        np.savez_compressed(f"{name}.npz", **{n: reader.get_tensor(n) for n in names})
        shutil.rmtree("whole")
        logging.getLogger("absl").addFilter(stop_after_the_first_evaluation)
        command(*line, "--init_checkpoint=pretrained", f"--output_dir={name}")
        logging.getLogger("absl").removeFilter(stop_after_the_first_evaluation)


def write_answers_1():
    models = [*CLASSIFIERS, "tagger", "saved_model", "onnx", "int8", "release"]
    answers = {name: bert_tf.load(name).predict(TEXTS) for name in models}
    answers["squad"] = bert_tf.load("squad").predict(["Who?"] * len(TEXTS), TEXTS)
    for name in ("pretrained", "pre_layer_norm"):
        answers[name] = bert_tf.fill_mask(name, "Ada lifted the [MASK].", "It was red.")

    index = bert_tf.build_index(TEXTS, "pretrained")
    index.save("index")
    answers["index"] = index.search(["the red ladder"])
    stored = Path("index/index.json")
    stored.write_text(stored.read_text().replace(f"{Path.cwd()}/", ""))

    answers["keras"] = write_keras_file("pretrained")
    return answers


def write_keras_file(model_folder):
    import keras

    ids = keras.Input((None,), dtype="int32")
    model = keras.Model(ids, bert_tf.load_encoder(model_folder)({"input_ids": ids}))
    model.save("model.keras")
    return model(TOKEN_IDS)["pooled_output"].numpy().tolist()


def write_release_1():
    write_data()
    write_models_1()
    write_unfinished_runs(UNFINISHED_1)
    return write_answers_1()


def write_random_relative(folder, family):
    """A Hugging Face folder to start from. The modules have the names that release 2 gave them."""
    from bert_tf.checkpoints import hub_config, huggingface
    from bert_tf.model.names import encoder_weights
    from tests.text import hub_folders

    tokenizer = hub_folders.read(hub_folders.make(folder / "tokenizer", family))
    settings = {"model_type": family, "vocab_size": 420, "max_position_embeddings": 64}
    settings |= {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    settings |= {"intermediate_size": 12, "initializer_range": 0.3}
    config = hub_config.to_config(settings | RELATIVES[family], "")
    weights = encoder_weights(bert_tf.Encoder(config))
    tensors = {name: weight.numpy() for name, weight in weights.items()}
    huggingface.write(str(folder / "model"), config, tensors, tokenizer, None)
    return folder / "model"


def write_models_2():
    def train(script, name, *flags, start="pretrained"):
        common = [f"--init_checkpoint={start}", *TRAINING, "--num_train_epochs=20"]
        command(script, *common, *flags, f"--output_dir={name}")

    dev = "".join(f"Boris saw a {colour} {thing}.\t{colour}\n" for colour, thing in ROWS[:6])
    Path("dev.tsv").write_text("text\tlabel\n" + dev * 4)
    prices = "".join(f"the {colour} {thing}\t{1900 + 7 * len(colour)}\n" for colour, thing in ROWS)
    Path("prices.tsv").write_text("text\tlabel\n" + prices)

    rows = "--train_file=single.tsv"
    for family in RELATIVES:
        with tempfile.TemporaryDirectory() as scratch:
            start = write_random_relative(Path(scratch), family)
            train("run_classifier", family, rows, start=start)
    train("run_tagger", "crf", "--train_file=tags.txt", "--crf")
    confidence = ["--dev_file=dev.tsv", "--calibrate", "--target_precision=0.3"]
    train("run_classifier", "calibrated", rows, *confidence)
    scaled = ["--train_file=prices.tsv", "--label_type=regression", "--scale_labels"]
    train("run_classifier", "scaled", *scaled)
    train("run_classifier", "special_tokens", rows, "--special_tokens=[E1],[/E1]")
    train("run_embedder", "embedder", rows)

    for name in ("crf", "embedder", "squad"):
        for kind in ("saved_model", "onnx"):
            export = [f"--export_dir={name}_{kind}", f"--format={kind}"]
            command("export", f"--model_dir={name}", *export)
    int8 = ["--quantize=int8", "--calibration_file=single.tsv"]
    command("export", "--model_dir=calibrated", "--export_dir=static_int8", *int8)


def write_answers_2():
    models = [*MODELS_2, "scaled", "static_int8"]
    answers = {name: bert_tf.load(name).predict(MARKED_TEXTS) for name in models}
    for name in ANSWERERS_2:
        answers[name] = bert_tf.load(name).predict(["Who?"] * 2, TEXTS[:2])

    table = {"id": ["a", "b", "c"], "text": [*TEXTS[:2], "Boris"], "shelf": ["1", "2", "3"]}
    index = bert_tf.build_index(table, "embedder")
    index.save("index")
    answers["index"] = index.search(QUERIES)

    texts = [f"Ada lifted the {colour} {thing}." for colour, thing in ROWS]
    settings = {"learning_rate": 3e-3, "num_train_epochs": 20, "train_batch_size": 8}
    classifier = bert_tf.TextClassifier("pretrained", **settings)
    classifier.fit(texts, [len(thing + colour) % 3 for colour, thing in ROWS])
    regressor = bert_tf.TextRegressor("pretrained", **settings)
    regressor.fit(texts, [100.0 * len(colour) for colour, _ in ROWS])
    Path("estimators.pickle").write_bytes(pickle.dumps((classifier, regressor)))
    answers["estimators"] = answers_of_estimators(classifier, regressor)

    answers["keras"] = write_keras_file("deberta-v2")
    return answers


def answers_of_estimators(classifier, regressor):
    return {
        "classes": classifier.predict(TEXTS).tolist(),
        "probabilities": classifier.predict_proba(TEXTS).tolist(),
        "standard_scores": ((regressor.predict(TEXTS) - 300) / 100).tolist(),
    }


def write_release_2():
    """It starts from models of release 1, which are not stored twice."""
    borrowed = ("pretrained", "squad")
    for name in borrowed:
        shutil.copytree(DATA / "release_1" / name, name)
    write_data()
    write_models_2()
    write_unfinished_runs(UNFINISHED_2)
    answers = write_answers_2()
    for name in borrowed:
        shutil.rmtree(name)
    for path in [*Path().glob("*.tsv"), Path("tags.txt"), Path("config.json")]:
        if path.name != "single.tsv":
            path.unlink()
    return answers


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    write = {"release_1": write_release_1, "release_2": write_release_2}[target.name]
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        answers = json.dumps(write(), indent=1, ensure_ascii=False)
        Path("answers.json").write_text(answers + "\n")
        unused = ("events.*", "*.tf_record", "*.html", ".lock", "eval", "eval_results.txt")
        shutil.copytree(scratch, target, ignore=shutil.ignore_patterns(*unused))
