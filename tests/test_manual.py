"""Runs the code blocks of the README and the docs, in one folder, at small size."""

import csv
import itertools
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import bert_tf
from bert_tf.checkpoints.tf1 import bundle
from bert_tf.commands import flags, main, train
from tests.support import MICRO, ROOT, TINY, copy_model, environment, tensors_in
from tests.tf1_forks import FORKS, SCRIPT
from tools import write_flag_reference

# Later pages use the models of earlier ones. The commands of performance.md are not run here.
PAGES = (
    "your-data migrating techniques other-tasks serving server pretraining pretraining-steps tpu "
    "python-api quickstart-zh training few-labels trust search guides/classify guides/entities "
    "guides/migrate guides/pretrain guides/serve guides/search"
)
PATHS = [ROOT / "README.md", *(ROOT / f"docs/{name}.md" for name in PAGES.split())]
SETTING_UP = (
    "python3 tools/quickstart.py",
    ".venv/",
    "source ",
    "pip ",
    "tools/setup_tpu.sh",
    "--",
)
SMALLER = {
    r"bert-tf train --labels": f"bert-tf  train --init_checkpoint={TINY} --labels",
    r"bert-tf train ": f"bert-tf train --init_checkpoint={TINY} --num_train_epochs=3 ",
    r"bert-tf run_embedder ": f"bert-tf run_embedder --init_checkpoint={TINY} ",
    r"\w+_L-12_H-768_A-12": TINY,
    r"\$GLUE_DIR/MRPC": str(MICRO / "mrpc"),
    r"\$OLD_RUN": str(MICRO / "classifier"),
    r"\$BERT_DIR/bert_model.ckpt": "bert/model.ckpt-300",
    r"\$BERT_DIR": "bert",
    r"--max_seq_length=128": "--max_seq_length=40",
    r"--num_(train_steps|warmup_steps|shards)=\d+": r"--num_\1=2",
    r"--time_budget=\w+": "--num_train_steps=2",
    r"--size=tiny --train_file": "--size=tiny --num_seeds=2 --train_file",
    r"--do_eval --num_train": "--do_eval --max_eval_steps=1 --num_train",
    r"--train_batch_size=128": "--train_batch_size=4 --num_train_epochs=0.1",
    r"--grpc_port=\d+": "--grpc_port=0",
    r"gs://BUCKET": "bucket",
    r"--use_tpu": "--xla",
    r"DataflowRunner +--beam_options='.*'": "FnApiRunner",
}


def blocks(path):
    return re.findall(r"```(bash|python)\n(.*?)```", path.read_text(), re.DOTALL)


def commands(block):
    text = block.replace("\\\n", "")
    for pattern, smaller in SMALLER.items():
        text = re.sub(pattern, smaller, text)
    lines = (line for line in text.splitlines() if not line.startswith(SETTING_UP))
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def write_fork(folder):
    shutil.copytree(FORKS / "served_ids", folder / "export/1570000000")
    shutil.copytree(MICRO / "mrpc", folder / "data")
    shutil.copy(MICRO / "vocab.txt", folder)
    (folder / "run_classifier.py").write_text(SCRIPT.replace("Pairs", "TicketProcessor"))
    (folder / "tags.txt").write_text("O\nB-PER\nI-PER\nX\n[CLS]\n[SEP]\n")
    head = {"output_weights": np.eye(7, 32, dtype="f"), "output_bias": np.zeros(7, "f")}
    ner = copy_model("pretrained", folder / "ner")
    bundle.write(str(ner / "model.ckpt-300"), tensors_in(ner) | head)


def write_files(tagged, questions):
    shutil.copytree(ROOT / "examples", "examples")
    shutil.copytree("examples", ".", dirs_exist_ok=True)
    header, *rows = Path("dev.csv").read_text().splitlines()
    rows = [f"{number},2026-01-05,{row}" for number, row in enumerate(rows)]
    Path("new.csv").write_text("\n".join([f"id,date,{header}", *rows]))
    shutil.copy(tagged, "tagged.txt")
    shutil.copy(questions, "questions.json")
    shutil.copy(copy_model("pretrained", Path("bert")) / "vocab.txt", "vocab.txt")
    texts = [text for text, _ in csv.reader(Path("dev.csv").read_text().splitlines()[1:])]
    Path("texts.txt").write_text("\n".join(texts))
    with open("pairs.csv", "w") as file:
        csv.writer(file).writerows([("text_a", "text_b"), *itertools.pairwise(texts)])
    write_fork(Path("fork"))
    faq = shutil.copy(ROOT / "tests/data/faults/faq.csv", ".")
    Path("more_faq.csv").write_text("id,question,answer\nF6,Where is my bill?,Under billing.\n")
    answers = [answer for *_, answer in csv.reader(Path(faq).read_text().splitlines()[1:4])]
    with open("asked.csv", "w") as file:
        csv.writer(file).writerows([("query", "answer"), *zip(texts, answers * 3, strict=False)])
    Path("words.txt").write_text("refundable\nchargeback\n")
    # Tiny stands in for the Chinese model here, so these have characters that it knows.
    reviews = (f"{n}号花园大方美。,好评\n{n}号水太小。,差评\n" for n in range(10))
    Path("reviews.csv").write_text("文本,标签\n" + "".join(reviews))
    for folder in ("corpus", "bucket/corpus"):
        Path(folder).mkdir(parents=True)
        shutil.copy(MICRO / "corpus.txt", folder)


def run_command(words, monkeypatch):
    assert words[0] in ("bert-tf", "python")
    for word in words:
        if word.startswith("--output_dir="):  # Several pages train into one name.
            shutil.rmtree(word.partition("=")[2], ignore_errors=True)
    with open(words[-1] if "<" in words else "/dev/null") as given:
        monkeypatch.setattr(sys, "stdin", given)
        assert main.run(words[1:-2] if "<" in words else words[1:]) == 0, words


def serve(words, requests):
    line = [sys.executable, "-m", "bert_tf", *words[1:], "--port=0"]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True, env=environment()) as server:
        try:
            line = next(line for line in server.stderr if "Serving" in line)
            address = re.findall(r"http://127.0.0.1:\d+", line)[0]
            for request in requests:
                own = [word.replace("http://localhost:8501", address) for word in request]
                answer = json.loads(subprocess.check_output(own))
                assert answer["results"][0] if "search" in own[-1] else "billing" in str(answer)
        finally:
            server.terminate()


def test_no_page_is_forgotten_and_none_reaches_for_the_cloud():
    with_code = {path for path in ROOT.glob("docs/**/*.md") if blocks(path)}
    assert with_code - set(PATHS) == {ROOT / "docs/performance.md"}
    found = [commands(code) for path in PATHS for kind, code in blocks(path) if kind == "bash"]
    assert not re.search(r"gs://|[-_=]tpu|--master|Dataflow", str(found))


def test_the_reference_of_flags_is_current():
    assert write_flag_reference.PAGE.read_text("utf-8") == write_flag_reference.text()


def test_every_link_leads_to_a_file_and_a_heading():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
    broken = []
    for page in pages:
        for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            target = page.parent / path if path else page
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
            anchors = [re.sub(r"[^\w -]", "", name).lower().replace(" ", "-") for name in headings]
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_guides_name_only_flags_that_exist():
    known = set(re.findall(r"`--(\w+)`", write_flag_reference.text()))
    guides = "".join(path.read_text() for path in ROOT.glob("docs/guides/*.md"))
    assert set(re.findall(r"--(\w+)", guides)) - known == set()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_of_flags_is_read_as_the_manual_says(tmp_path, encoding):
    lines = "# A comment\n--text_column=Subject line\n--seed=3\n--output_dir=运行\n"
    (tmp_path / "flags").write_text(lines, encoding, newline="\r\n")
    typed = flags.parse(train.GROUPS, [f"--flagfile={tmp_path}/flags", "--seed=4"]).typed
    assert typed == {"text_column": "Subject line", "seed": 4, "output_dir": "运行"}
    (tmp_path / "flags").write_text(f"--flagfile={tmp_path}/flags")
    for name, fault in (("flags", "includes itself"), ("none", "no such file")):
        with pytest.raises(bert_tf.UserError, match=fault):
            flags.parse(train.GROUPS, ["--flagfile", f"{tmp_path}/{name}"])


@pytest.mark.slow
def test_every_example_runs(tagger_flags, squad_flags, tmp_path, monkeypatch):
    test_no_page_is_forgotten_and_none_reaches_for_the_cloud()
    monkeypatch.chdir(tmp_path)
    write_files(tagger_flags["train_file"], squad_flags["train_file"])
    requests, answered = [], 0
    for kind, code in itertools.chain.from_iterable(map(blocks, PATHS)):
        if kind == "python":
            shutil.rmtree("run" if "fine_tune" in code else "none", ignore_errors=True)
            exec(code, {"bert_tf": bert_tf})
        lines = commands(code) if kind == "bash" else []
        requests += [words for words in lines if words[0] == "curl"]
        for words in lines:
            if words[1] == "serve":
                serve(words, requests[answered:])
                answered = len(requests)
            elif words[0] != "curl":
                run_command(words, monkeypatch)
    assert answered == 5
