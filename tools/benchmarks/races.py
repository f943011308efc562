"""Who is compared with whom, and on what."""

import dataclasses
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from bert_tf.pretraining.auto import config_of
from bert_tf.readers.options import FileOptions, TableOptions
from bert_tf.readers.splits import read_split
from tools.benchmarks.harness import LIMIT, Call, Harness, Race

TINY = "uncased_L-2_H-128_A-2"
_TRAINING_PEERS = {
    "keras-nlp": Call("peers.keras_nlp.training"),
    "Hugging Face": Call("peers.pytorch.training"),
}
_TRAINING_LIMIT = {LIMIT: Call("limit.examples_a_second", {"passes": 3})}
_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_SQUAD = "squad/dev-v1.1-partA.json"
_ROUNDS_OF_TURNS = 4
_PROSE = "bbc/*/*.txt", "wikitext-2/*", "enwiki/*"


def _line(command: str, **flags: Any) -> list[str]:
    return [command, *(f"--{name}={value}" for name, value in flags.items())]


def _in_turns(race: Race, steps: int) -> Race:
    """For small models, of which all the contenders fit into memory at once."""
    contenders = {name: call for name, call in race.contenders.items() if name != "keras-nlp"}
    arguments = {**race.arguments, "steps_in_a_turn": steps}
    return Race(race.title, race.unit, contenders, arguments, _ROUNDS_OF_TURNS)


@dataclasses.dataclass(frozen=True)
class Races:
    """What is made in `work`, such as exports, is kept for the next run."""

    harness: Harness
    data: Path
    work: Path
    model: str
    classifier: str | None
    student: str | None
    steps: int
    use_tpu: bool

    def mrpc(self) -> Iterator[Race]:
        yield self._fine_tuning("Fine-tune on MRPC", self.model, "MRPC", 128, self.steps)

    def jax(self) -> Iterator[Race]:
        race = self._fine_tuning("Fine-tune on MRPC with JAX", self.model, "MRPC", 128, self.steps)
        on_jax = {"backend": "jax", "line": [*race.arguments["line"], "--backend=jax"]}
        contenders = {name: race.contenders[name] for name in ("bert-tf", "keras-nlp")}
        yield race._replace(contenders=contenders, arguments={**race.arguments, **on_jax})

    def sst2(self) -> Iterator[Race]:
        yield self._fine_tuning("Fine-tune on SST-2", self.model, "SST-2", 64, self.steps)

    def tiny(self) -> Iterator[Race]:
        race = self._fine_tuning("Fine-tune Tiny on MRPC", TINY, "MRPC", 128, self._steps_for(25))
        with_xla = Call("ours.commands.training", {"line": [*race.arguments["line"], "--xla"]})
        contenders = {**race.contenders, "bert-tf --xla": with_xla}
        yield _in_turns(race._replace(contenders=contenders), 25)

    def minilm(self) -> Iterator[Race]:
        race = self._fine_tuning(
            "Fine-tune MiniLM on SST-2", _MINILM, "SST-2", 64, self._steps_for(6)
        )
        yield _in_turns(race, 6)

    def embedder(self) -> Iterator[Race]:
        """SQuAD's questions, each with its passage."""
        pairs = self.work / "pairs.jsonl"
        self._make(pairs, "workloads.pairs", source=self.data / _SQUAD, target=pairs)
        folder = self._export(
            "tiny_vectors", TINY, format="huggingface", embedding_only="true", max_seq_length="128"
        )
        given = {"folder": folder["model"], "pairs_file": pairs, "rate": 5e-5}
        given["line"] = _line(
            "run_embedder", init_checkpoint=TINY, train_file=pairs, output_dir="OUT"
        )
        contenders = {
            "bert-tf": Call("ours.commands.training"),
            "sentence-transformers": Call("peers.pytorch_sentences.training"),
        }
        given["steps"] = self._steps_for(8)
        yield _in_turns(Race("Train Tiny as an embedder", "pairs a second", contenders, given), 8)

    def small_pretraining(self) -> Iterator[Race]:
        for size, turn in (("tiny", 4), ("mini", 2)):
            config = self.work / f"{size}.json"
            config.write_text(json.dumps(config_of(size, 30522).to_dict()))
            start = {"bert_config_file": config}
            race = self._pretraining(f"Pre-train {size.title()}", start, 32, self._steps_for(turn))
            yield _in_turns(race, turn)

    def relatives(self) -> Iterator[Race]:
        for model in ("FacebookAI/roberta-base", "distilbert/distilbert-base-uncased"):
            yield self._fine_tuning(f"Fine-tune {model} on MRPC", model, "MRPC", 128, self.steps)

    def modernbert(self) -> Iterator[Race]:
        model = "answerdotai/ModernBERT-base"
        race = self._fine_tuning("Fine-tune ModernBERT on MRPC", model, "MRPC", 128, self.steps)
        names = "bert-tf", "Hugging Face"  # keras-nlp has no ModernBERT.
        yield race._replace(contenders={name: race.contenders[name] for name in names})
        contenders = {
            f"{length:,} tokens": Call("ours.long_texts.local_layer", {"length": length})
            for length in (8192, 4096, 2048)
        }
        yield Race("A local layer of ModernBERT", "seconds", contenders, {"steps": self.steps})

    def longformer(self) -> Iterator[Race]:
        contenders = {
            f"{length:,} tokens": Call("ours.long_texts.gradients", {"length": length})
            for length in (4096, 2048)
        }
        yield Race(
            "A Longformer's gradients", "seconds", contenders, {"layers": 12, "steps": self.steps}
        )

    def fgm(self) -> Iterator[Race]:
        yield self._with_and_without("--adversarial=fgm")

    def lora(self) -> Iterator[Race]:
        yield self._with_and_without("--lora_rank=8")

    def bfloat16(self) -> Iterator[Race]:
        yield self._with_and_without("--precision=bfloat16")

    def pretraining(self) -> Iterator[Race]:
        start = {"init_checkpoint": self.model}
        race = self._pretraining("Pre-train on full-length records", start, 16, self.steps)
        garden = {"tf-models-official": Call("peers.model_garden.pretraining")}
        yield race._replace(contenders={**race.contenders, **garden})

    def predict(self) -> Iterator[Race]:
        """An ONNX export has the graph that a run folder is converted to, and starts sooner."""
        export = self._export("onnx", format="onnx")
        ours = {"model": self.classifier, "use_tpu": True} if self.use_tpu else export
        contenders = {
            "bert-tf": Call("ours.answers.predictor", ours),
            **self._engines("float32"),
            "bert-tf serve, 32 clients": Call("ours.answers.served", export | {"client_count": 32}),
        }
        yield self._file("Predict a file of raw text", contenders)

    def request(self) -> Iterator[Race]:
        contenders = self._ours(self._export("onnx", format="onnx")) | self._engines("float32")
        yield self._requests("One request of raw text", contenders)

    def int8(self) -> Iterator[Race]:
        rows = self.data / "glue/MRPC/train.tsv"
        flags = {"text_column": "#1 String", "pair_column": "#2 String"}
        export = self._export("static_int8", quantize="int8", calibration_file=str(rows), **flags)
        contenders = self._ours(export) | self._engines("int8")
        yield self._file("A file, in int8", contenders)
        yield self._requests("One request, in int8", contenders)

    def embeddings(self) -> Iterator[Race]:
        export = self._export("minilm", _MINILM, format="onnx")
        contenders = {
            "bert-tf serve": Call("ours.answers.embeddings", export | {"engine": "auto"}),
            "On ONNX Runtime": Call("ours.answers.embeddings", export | {"engine": "onnxruntime"}),
            "fastembed behind FastAPI": Call("peers.pytorch_fastembed.embeddings"),
        }
        arguments = self._pairs() | {"turn": 408, "client_count": 32}
        yield Race("MiniLM's vectors over HTTP", "texts a second", contenders, arguments, 6)

    def first_answer(self) -> Iterator[Race]:
        texts = ["The parcel never came.", "Where is it?"]
        minilm = self._export("minilm", _MINILM, format="onnx") | {"texts": texts[:1]}
        base = self._export("onnx", format="onnx") | {"texts": texts}
        contenders = {
            "MiniLM": Call("ours.answers.first_answer", minilm),
            "Base": Call("ours.answers.first_answer", base),
        }
        yield Race("From the start of predict to an ONNX export's answer", "seconds", contenders)

    def one_call(self) -> Iterator[Race]:
        """Tiny shows the cost of the call itself."""
        run = self.work / "tiny_mrpc"
        line = [*self._glue(TINY, "MRPC", 128), "--num_train_epochs=0.01", f"--output_dir={run}"]
        self._make(run, "ours.commands.run", line=line)
        contenders = {
            "A run folder": Call("ours.answers.predictor", {"model": run}),
            "Its SavedModel": Call("ours.answers.predictor", self._export("tiny_served", str(run))),
        }
        yield self._requests("One call on one text, with Tiny", contenders)

    def distillation(self) -> Iterator[Race]:
        contenders = {
            "Student": Call("ours.answers.predictor", {"model": self.student}),
            "Teacher": Call("ours.answers.predictor"),
        }
        yield self._file("A student and its teacher", contenders)

    def tokenizer(self) -> Iterator[Race]:
        contenders = {
            "bert-tf": Call("ours.text.tokenizer"),
            "tf-models-official": Call("peers.model_garden.tokenizer"),
        }
        yield Race("Tokenize", "thousand tokens a second", contenders, self._corpus())

    def records(self) -> Iterator[Race]:
        contenders = {
            "bert-tf": Call("ours.text.records"),
            "tf-models-official": Call("peers.model_garden.records"),
            "bert-tf, on ten copies": Call("ours.text.records", {"copies": 10}),
        }
        arguments = self._corpus() | {"dupe_factor": 2}
        yield Race("Make pre-training records", "instances a second", contenders, arguments)

    def feed(self) -> Iterator[Race]:
        def ours(pack: bool, remask: bool) -> Call:
            return Call("ours.feed.rows", {"pack": pack, "remask": remask})

        contenders = {
            "Bare TFRecordDataset": Call("ours.feed.bare"),
            "Plain": ours(False, False),
            "Dynamic masks": ours(False, True),
            "Packed": ours(True, False),
            "Packed, with dynamic masks": ours(True, True),
        }
        for size in (32, 256):
            arguments = self._shards() | {"size": size}
            yield Race(f"Feed batches of {size}", "thousand rows a second", contenders, arguments)

    def resume(self) -> Iterator[Race]:
        """Each round first reads its way to the step, which takes minutes."""
        contenders = {
            "Plain, batches of 32": Call("ours.feed.resuming", {"pack": False, "size": 32}),
            "Packed, with dynamic masks, batches of 8": Call(
                "ours.feed.resuming", {"pack": True, "size": 8}
            ),
        }
        arguments = self._shards() | {"step": 500_000}
        yield Race("Resume the input after step 500,000", "seconds", contenders, arguments)

    def start(self) -> Iterator[Race]:
        def at_once(flag: str) -> Call:
            return Call("ours.commands.answering_at_once", {"line": ["run_classifier", flag]})

        contenders = {
            "Tiny's first step": Call("ours.commands.first_step"),
            "import tensorflow": Call("ours.commands.importing", {"module": "tensorflow"}),
            "--help": at_once("--help"),
            "A wrong flag": at_once("--learning_rat=1"),
            "A missing file": at_once("--test_file=missing.tsv"),
        }
        yield Race("Start", "seconds", contenders, {"line": self._glue(TINY, "MRPC", 128)})

    def scale(self) -> Iterator[Race]:
        """Training is for a hundredth of an epoch, with all of the reading and writing."""
        files = {f"SST-2 × {times}": self.work / f"rows_{times}.tsv" for times in (10, 1)}
        for times, path in zip((10, 1), files.values(), strict=True):
            source = self.data / "glue/SST-2/train.tsv"
            self._make(path, "workloads.copies", source=source, times=times, target=path)
        train = _line(
            "run_classifier", init_checkpoint=TINY, max_seq_length=64, num_train_epochs=0.01
        )
        model = self.work / "tiny"
        rows = f"--train_file={files['SST-2 × 1']}"
        self._make(model, "ours.commands.run", line=[*train, rows, f"--output_dir={model}"])
        predict = _line("predict", model_dir=model, predict_batch_size=256, output_file="OUT/a.tsv")
        for title, line, flag in (
            ("Train Tiny on ten times the rows", [*train, "--output_dir=OUT"], "train_file"),
            ("Predict ten times the rows with Tiny", predict, "input_file"),
        ):
            contenders = {
                name: Call("ours.commands.run", {"line": [*line, f"--{flag}={path}"]})
                for name, path in files.items()
            }
            yield Race(title, "seconds", contenders)

    def _glue(self, model: str, name: str, length: int) -> list[str]:
        data = {"task_name": name, "data_dir": self.data / "glue" / name, "max_seq_length": length}
        return _line(
            "run_classifier", init_checkpoint=model, do_train=True, output_dir="OUT", **data
        )

    def _fine_tuning(self, title: str, model: str, name: str, length: int, steps: int) -> Race:
        data = {"task_name": name, "data_dir": self.data / "glue" / name, "length": length}
        line = [*self._glue(model, name, length), "--eval_steps=1000000"]  # As the peers, never.
        arguments = self._workload("fine_tuning", model=model, line=line, steps=steps, **data)
        contenders = {"bert-tf": Call("ours.commands.training"), **_TRAINING_PEERS}
        return Race(title, "examples a second", contenders | _TRAINING_LIMIT, arguments)

    def _pretraining(self, title: str, start: Mapping[str, Any], size: int, steps: int) -> Race:
        records = self.work / "records.tfrecord"
        flags = {"input_file": records, "train_batch_size": size, "output_dir": "OUT"}
        line = _line("run_pretraining", do_train=True, **start, **flags)
        given = {"start": start, "size": size, "length": 128, "records_file": records}
        arguments = self._workload("pretraining", line=line, steps=steps, **given)
        contenders = {"bert-tf": Call("ours.commands.training"), **_TRAINING_PEERS}
        return Race(title, "examples a second", contenders | _TRAINING_LIMIT, arguments)

    def _steps_for(self, steps_in_a_turn: int) -> int:
        return 1 + steps_in_a_turn * _ROUNDS_OF_TURNS * self.harness.rounds

    def _with_and_without(self, flag: str) -> Race:
        race = self._fine_tuning(f"{flag} on MRPC", self.model, "MRPC", 128, self.steps)
        plain = Call("ours.commands.training")
        flagged = plain._replace(arguments={"line": [*race.arguments["line"], flag]})
        return race._replace(contenders={"Plain": plain, flag: flagged})

    def _workload(self, kind: str, **given: Any) -> dict[str, Any]:
        shared = {"steps": self.steps, "use_tpu": self.use_tpu, **given}
        shared["batches_file"] = self.work / "batches.npz"
        return shared | self.harness.run(Call(f"workloads.{kind}", shared))[0]

    def _pairs(self, by_length: bool = False) -> dict[str, Any]:
        """Those of MRPC's dev file."""
        files = FileOptions(task_name="mrpc", data_dir=str(self.data / "glue/MRPC"))
        rows = list(read_split("dev", files, TableOptions()))
        if by_length:
            rows.sort(key=lambda row: len(f"{row.text}{row.pair}"))
        path = self.work / "texts.json"
        path.write_text(json.dumps([[row.text for row in rows], [row.pair for row in rows]]))
        return {"model": self.classifier, "texts_file": path}

    def _file(self, title: str, contenders: Mapping[str, Call]) -> Race:
        """A turn has texts of like length, so it has as little padding as a whole sorted file."""
        arguments = self._pairs(by_length=True) | {"turn": 68, "one_by_one": False}
        return Race(title, "texts a second", contenders, arguments, 6)

    def _requests(self, title: str, contenders: Mapping[str, Call]) -> Race:
        arguments = self._pairs() | {"turn": 17, "one_by_one": True}
        return Race(title, "milliseconds", contenders, arguments, 24)

    def _corpus(self) -> dict[str, Any]:
        corpus = self.work / "corpus.txt"
        globs = ",".join(str(self.data / pattern) for pattern in _PROSE)
        self._make(corpus, "ours.text.write_sentences", globs=globs, corpus=corpus)
        release = self._export("release", TINY, format="release")["model"]
        return {"corpus": corpus, "vocab_file": release / "vocab.txt"}

    def _shards(self) -> dict[str, Any]:
        given = self._corpus()
        prefix = self.work / "shards/train"
        flags = {"vocab_file": given["vocab_file"], "dupe_factor": 2, "num_shards": 16}
        line = _line(
            "create_pretraining_data", input_file=given["corpus"], output_file=prefix, **flags
        )
        self._make(prefix.parent, "ours.commands.run", line=line)
        return given | {"records": f"{prefix}-*"}

    def _export(self, name: str, model: str | None = None, **flags: str) -> dict[str, Path]:
        folder = self.work / name
        line = _line("export", model_dir=model or self.classifier, export_dir=folder, **flags)
        self._make(folder, "ours.commands.run", line=line)
        return {"model": folder}

    def _ours(self, export: Mapping[str, Path]) -> dict[str, Call]:
        """ONNX Runtime is the engine of the slim install."""
        engines = {"bert-tf": "auto", "bert-tf on ONNX Runtime": "onnxruntime"}
        return {
            name: Call("ours.answers.predictor", {**export, "engine": engine})
            for name, engine in engines.items()
        }

    def _engines(self, precision: str) -> dict[str, Call]:
        folder = self.work / "huggingface"
        if self.harness.torch_python:
            self._export(folder.name, format="huggingface")
            self._make(folder / "fused_int8.onnx", "peers.pytorch.write_onnx", folder=folder)
            if precision == "int8":
                given = {"folder": folder, **self._pairs()}
                self._make(folder / "int8.xml", "peers.pytorch_onnx.write_openvino_int8", **given)
        given = {"folder": folder, "precision": precision}
        return {
            "ONNX Runtime": Call("peers.pytorch_onnx.predictor", given),
            "OpenVINO": Call("peers.pytorch_onnx.on_openvino", given),
        }

    def _make(self, path: Path, function: str, **arguments: Any) -> None:
        if not path.exists():
            self.harness.run(Call(function, arguments))


RACES: dict[str, Callable[[Races], Iterator[Race]]] = {
    name: method for name, method in vars(Races).items() if callable(method) and name[0] != "_"
}
