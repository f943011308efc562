"""A typed flag is honoured or refused. Those of a step that is off pass, as in Google's code."""

import pytest

from bert_tf import UserError
from bert_tf.commands import main
from tests.support import MICRO, ROOT

ROWS, CORPUS, MODEL = (
    ROOT / "examples/train.csv",
    MICRO / "corpus.txt",
    ROOT / "tests/data/format_1",
)
TRAIN = f"--init_checkpoint={MODEL} --train_file={ROWS} --output_dir=out"
MRPC = f"--init_checkpoint={MODEL} --task_name=mrpc --data_dir={MICRO}/mrpc --do_eval"
RECORDS = f"--input_file={CORPUS} --output_file=out --vocab_file={MICRO}/vocab.txt"
PRETRAIN = f"--init_checkpoint={MODEL} --input_file={CORPUS} --output_dir=out --do_eval"
AUGMENT = f"--train_file={ROWS} --output_file=out.csv"
RELEASE = ROOT / "tests/data/release_1"
EXPORT = f"--export_dir=out --model_dir={RELEASE}"


@pytest.mark.parametrize(
    ("command", "usual", "flag"),
    [
        ("run_classifier", TRAIN, "--model_name=bert"),
        ("run_classifier", TRAIN, "--adversarial_epsilon=1"),
        ("run_classifier", f"{TRAIN} --adversarial=fgm", "--adversarial_steps=3"),
        ("run_classifier", TRAIN, "--distill_weight=0.2"),
        ("run_classifier", TRAIN, "--keep_columns=all"),
        ("run_classifier", TRAIN, "--offsets=utf8"),
        ("run_classifier", TRAIN, "--xnli_language=en"),
        ("run_classifier", TRAIN, "--window_merge=max"),
        ("run_classifier", f"{TRAIN} --label_type=single", "--label_separator=;"),
        ("run_classifier", f"{TRAIN} --dev_file={ROWS}", "--dev_fraction=0.1"),
        ("run_classifier", MRPC, "--text_column=4"),
        ("run_tagger", TRAIN, "--pair_column=1"),
        ("run_pretraining", PRETRAIN, "--model_name=a"),
        ("run_pretraining", f"{PRETRAIN} --eval_file={CORPUS}", "--max_eval_steps=3"),
        ("create_pretraining_data", RECORDS, "--beam_options=--a"),
        ("create_pretraining_data", RECORDS, "--word_segmenter=spaces"),
        ("create_pretraining_data", RECORDS, "--text_column=body"),
        ("create_pretraining_data", f"{RECORDS} --original_order", "--num_workers=2"),
        ("build_vocab", f"--input_file={CORPUS} --output_file=out", "--num_new_words=5"),
        (
            "build_vocab",
            f"--init_checkpoint={MODEL} --words_file={CORPUS} --output_dir=out",
            "--vocab_size=300",
        ),
        ("augment", f"{AUGMENT} --synonyms_file={ROWS}", f"--init_checkpoint={MODEL}"),
        ("augment", f"{AUGMENT} --translate_command=cat", "--copies=2"),
        ("augment", f"{AUGMENT} --translate_command=cat", "--offsets=utf8"),
        ("search", "--index_dir=out --query=a", "--pooling=max"),
        ("search", f"--index_dir=out --input_file={ROWS}", "--top_k=3"),
        ("compare", f"{MODEL} {MODEL}", "--text_column=text"),
        ("compare", f"{MODEL} {MODEL} --dev_file={ROWS}", "--keep_columns=text"),
        ("export", f"{EXPORT}/single --dev_file={RELEASE}/single.tsv", "--offsets=utf8"),
        ("export", f"{EXPORT}/tagger --dev_file={RELEASE}/tags.txt", "--pair_column=1"),
        ("export", f"{EXPORT}/squad --dev_file={MICRO}/squad_dev.json", "--text_column=1"),
        ("export", f"{EXPORT}/single --task_name=mrpc --data_dir={MICRO}/mrpc", "--text_column=4"),
    ],
)
def test_a_flag_that_would_do_nothing_is_refused(command, usual, flag, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=rf"{flag.partition('=')[0]} .*[Dd]rop"):
        main.execute(command, [*usual.split(), flag])
    assert not list(tmp_path.iterdir())
