"""Measures bert-tf beside a peer, in one run.

python -m tools.benchmarks fine_tuning --data_dir=glue/MRPC
python -m tools.benchmarks records --corpus='bbc/*/*.txt,wiki_00' --vocab_file=vocab.txt
python -m tools.benchmarks techniques --data_dir=data
python -m tools.benchmarks distillation --model=run --student=small --data_dir=glue/MRPC
"""

import tempfile

from absl import app, flags

from bert_tf import storage
from bert_tf.corpus.options import CorpusOptions
from bert_tf.corpus.reading import read_sentences
from tools.benchmarks import techniques
from tools.benchmarks.harness import compare

ROUNDS = flags.DEFINE_integer("rounds", 2, "How often to alternate the contenders.")
MODEL = flags.DEFINE_string("model", "uncased_L-12_H-768_A-12", "The checkpoint, or the teacher.")
TASK_NAME = flags.DEFINE_string("task_name", "mrpc", "The GLUE task.")
DATA_DIR = flags.DEFINE_string(
    "data_dir", None, "The GLUE task's folder, or that of all the data sets."
)
STEPS = flags.DEFINE_integer("steps", 5, "fine_tuning: timed steps in each round.")
RIVALS = flags.DEFINE_list("rivals", "keras_nlp", "fine_tuning: keras_nlp, bert_tf_with_fgm.")
STUDENT = flags.DEFINE_string("student", None, "distillation: the student's folder.")
CORPUS = flags.DEFINE_string("corpus", None, "records: globs of prose; a file is a document.")
VOCAB_FILE = flags.DEFINE_string("vocab_file", None, "records: an uncased vocabulary.")
DUPE_FACTOR = flags.DEFINE_integer("dupe_factor", 10, "records: passes over the corpus.")
WORK_DIR = flags.DEFINE_string("work_dir", "runs/techniques", "techniques: keeps finished results.")
JOBS = flags.DEFINE_integer("jobs", 2, "techniques: processes, of one thread each.")


def fine_tuning() -> str:
    arguments = {flag.name: flag.value for flag in (MODEL, TASK_NAME, DATA_DIR, STEPS)}
    return compare("fine_tuning", ["bert_tf", *RIVALS.value], arguments, ROUNDS.value, "examples")


def distillation() -> str:
    arguments = {flag.name: flag.value for flag in (MODEL, STUDENT, TASK_NAME, DATA_DIR)}
    return compare("distillation", ["student", "teacher"], arguments, ROUNDS.value, "texts")


def records() -> str:
    """The peer cannot split sentences, so all contenders get them already split."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as corpus:
        for path in storage.matching(CORPUS.value):
            is_wiki = storage.read_bytes(path).startswith(b"<doc ")
            options = CorpusOptions(input_format="wikiextractor" if is_wiki else "files")
            corpus.write("\n".join(read_sentences(path, options)) + "\n\n")
        corpus.flush()
        arguments = {"corpus": corpus.name, **{f.name: f.value for f in (VOCAB_FILE, DUPE_FACTOR)}}
        contenders = ["bert_tf", "tf_models_official", "bert_tf_on_ten_copies"]
        return compare("records", contenders, arguments, ROUNDS.value, "instances")


def main(arguments: list[str]) -> None:
    if arguments[1:] == ["fine_tuning"] and DATA_DIR.value:
        print(fine_tuning())
    elif arguments[1:] == ["distillation"] and STUDENT.value and DATA_DIR.value:
        print(distillation())
    elif arguments[1:] == ["techniques"] and DATA_DIR.value:
        print(techniques.table(DATA_DIR.value, WORK_DIR.value, JOBS.value))
    elif arguments[1:] == ["records"] and CORPUS.value and VOCAB_FILE.value:
        print(records())
    else:
        raise app.UsageError("Name a benchmark, and give its flags as above.")


if __name__ == "__main__":
    app.run(main)
