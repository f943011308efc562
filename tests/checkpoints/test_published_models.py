"""Models from huggingface.co give their published scores."""

import pytest

import bert_tf
from bert_tf.readers import tagged
from bert_tf.readers.options import TableOptions
from bert_tf.tasks.encoding import encode
from bert_tf.tasks.table import scoring_of
from tests.support import SHARED, needs_shared, run, scores_in

pytestmark = [needs_shared, pytest.mark.large]


def test_dslims_tagger_on_conll_2003(tmp_path):
    dev_file = SHARED / "data/conll2003/test.txt"
    run(
        "run_tagger",
        init_checkpoint="dslim/bert-base-NER",
        dev_file=dev_file,
        output_dir=tmp_path,
        eval_batch_size=32,
    )
    assert scores_in(tmp_path)["eval_f1"] == pytest.approx(0.887, abs=0.002)

    # The published score knows the file's words. Raw text is also split at punctuation.
    model = bert_tf.load("dslim/bert-base-NER", engine="tensorflow")
    examples = tagged.read(str(dev_file), TableOptions(), True)
    windows = encode(model.task, model.tokenizer, examples)
    firsts = [{word.start for word in example.spans} for example in examples]
    rows = zip(windows["example"], windows["starts"], strict=True)
    opens = [int(start in firsts[number]) for number, starts in rows for start in starts]
    windows["opens"] = windows["opens"].with_values(windows["opens"].values * opens)
    answers = model.task.decode(model.network.run(windows, 32), windows, examples)
    assert scoring_of(model.task).score(examples, answers)["f1"] == pytest.approx(0.913, abs=0.002)


def test_minilm_on_sts_b(caplog):
    run("search", pairs_file=SHARED / "data/glue/STS-B/dev.tsv")
    (spearman,) = (m.split(" = ")[1] for m in caplog.messages if m.startswith("spearman"))
    assert float(spearman) == pytest.approx(0.867, abs=0.002)
    index = bert_tf.build_index(["I forgot my password.", "My parcel is late."])
    assert index.search(["Where is my order?"])[0][0]["row"] == 1


def test_modernbert_knows_the_capital_of_france(capsys):
    text = "The capital of France is [MASK]."
    run("fill_mask", init_checkpoint="answerdotai/ModernBERT-base", text=text)
    assert capsys.readouterr().out.splitlines()[2].split()[1] == "Paris"
