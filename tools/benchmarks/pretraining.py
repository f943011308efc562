"""Pre-training from scratch: the auto recipe beside Google's, and what each of its parts gains.

python -m tools.benchmarks.pretraining ablation tiny mini --data_dir=data

Every run has a time budget, so the machine must be doing nothing else. All train on records with
Google's defaults, and are scored on the same held-out documents. Results are kept, so a study goes
on where it was.
"""

import contextlib
import json
import math
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from absl import app, flags

from bert_tf.commands import console, main
from bert_tf.pretraining import auto, head_start
from bert_tf.text.vocabulary import read_pieces
from tools.benchmarks import labelled, prose, recipe
from tools.benchmarks.results import Results, scores_in
from tools.benchmarks.timing import seconds

_PROSE = {"english": prose.english, "chinese": prose.chinese}
_SEEDS = 1, 2, 3
_TASK_ROWS = {"sst2": 5000, "trec": 4000}


class Setting(NamedTuple):
    language: str
    size: str
    length: int
    seconds: int


class Variant(NamedTuple):
    """A change to the auto recipe."""

    flags: str = ""
    factors: Mapping[str, float] = {}  # On what the rules give, by the name of their function.
    patches: Mapping[str, Any] = {}  # Of head_start.py.
    first_half: str | None = None  # The flags of a first phase.
    first_length: int | None = None


class Race(NamedTuple):
    our_seconds: int
    google_seconds: int
    google_rates: Sequence[float]


def _random_vectors(sample: Any, size: int, random: Any) -> Any:
    return random.normal(size=(sample.vocab_size, size))


def _no_local_attention(weights: Any, config: Any, channels: int, random: Any) -> Any:
    """Random positions, of the size that the waves would have."""
    shape = config.max_position_embeddings, config.hidden_size
    return {"bert/embeddings/position_embeddings": random.normal(0, 0.05, shape)}


def _google(rate: float, warmup_steps: int) -> Variant:
    return Variant(f"--recipe=original --learning_rate={rate} --num_warmup_steps={warmup_steps}")


EVERYWHERE = {
    "the recipe": Variant(),
    "random word vectors": Variant(patches={"word_vectors": _random_vectors}),
    "random attention": Variant(patches={"local_attention": _no_local_attention}),
    "Adam": Variant("--optimizer=adam"),
    "half the rate": Variant(factors={"_learning_rate": 0.5}),
    "15% masks": Variant("--masked_lm_prob=0.15"),
}
ON_THE_FIRST = {
    "another seed": Variant("--seed=2"),
    "no head start": Variant("--nohead_start"),
    "twice the rate": Variant(factors={"_learning_rate": 2}),
    "twice the batch": Variant(factors={"_batch_size": 2}),
    "40% masks": Variant("--masked_lm_prob=0.4"),
    "dropout": Variant("--encoder_dropout=0.1"),
    "beta 2 of 0.999": Variant("--adam_beta_2=0.999"),
    "a rate that falls from the start": Variant("--decay_proportion=1"),
    "masks that fall from 40% to 20%": Variant(
        "--masked_lm_prob=0.2", first_half="--masked_lm_prob=0.4"
    ),
    "a batch that doubles": Variant(factors={"_batch_size": 2}, first_half=""),
    "half the length first": Variant(first_half="", first_length=64),
    "Google's recipe": _google(5e-4, 50),
}
ABLATED = [
    Setting("english", "tiny", 128, 90),
    Setting("chinese", "tiny", 128, 90),
    Setting("english", "tiny", 512, 90),
    Setting("chinese", "mini", 128, 180),
]
RACES = {
    "tiny": Race(600, 2400, (1e-3, 5e-4, 2e-3)),
    "mini": Race(360, 720, (5e-4, 2.5e-4, 1e-3)),
}


class Study:
    def __init__(self, data_dir: Path, work: Path) -> None:
        self.data_dir = data_dir
        self.work = work

    def ablation(self) -> str:
        results = Results(self.work / "ablation.csv")
        for setting in ABLATED:
            variants = EVERYWHERE | (ON_THE_FIRST if setting == ABLATED[0] else {})
            for name, variant in variants.items():
                key = setting._asdict() | {"variant": name}
                if not results.find(key):
                    results.add(key | self.pretrain(setting, variant, self.work / "run"))
        return results.table()

    def race(self, size: str) -> str:
        """Each recipe's best model so far is fine-tuned at once, so that none needs to be kept."""
        results = Results(self.work / "races.csv")
        race, run = RACES[size], self.work / "run"
        recipes = {
            "auto": (race.our_seconds, [Variant()]),
            "Google's": (race.google_seconds, [_google(rate, 300) for rate in race.google_rates]),
        }
        for name, (budget, variants) in recipes.items():
            best = math.inf
            for number, variant in enumerate(variants, 1):
                key = {"size": size, "recipe": name, "run": number, "seconds": budget}
                row = results.find(key)
                if not row:
                    found = self.pretrain(Setting("english", size, 128, budget), variant, run)
                    if float(found["mask_token_loss"]) < best:
                        found |= {task: self.fine_tune(run, task) for task in _TASK_ROWS}
                    row = results.add(key | found)
                best = min(best, float(row["mask_token_loss"]))
        return results.table()

    def pretrain(self, setting: Setting, variant: Variant, run: Path) -> dict[str, Any]:
        shutil.rmtree(run, ignore_errors=True)
        records, held_out = self._records(setting.language, setting.length)
        usual = [*self._model(setting), f"--output_dir={run}", "--do_train", "--recipe=auto"]
        took = 0.0
        if variant.first_half is not None:  # Other records make the second half a new phase.
            first, _ = self._records(setting.language, variant.first_length or setting.length, 1)
            line = f"--time_budget={setting.seconds / 2}s --decay_proportion=0 {variant.first_half}"
            took += _timed([*usual, f"--input_file={first}", *line.split()])
        with _changed(variant):
            line = f"--time_budget={setting.seconds}s {variant.flags}"
            took += _timed([*usual, f"--input_file={records}", *line.split()])
        stored = json.loads((run / "bert_tf.json").read_text())["run"]["options"]

        files = f"--input_file={records}", f"--eval_file={held_out}", f"--output_dir={run}"
        main.execute("run_pretraining", [*files, "--do_eval", "--eval_batch_size=32"])
        scores = scores_in(run)
        return {
            "command's seconds": round(took),
            "steps": int(scores["global_step"]),
            "batch": stored.get("train_batch_size", 32),
            "rate": stored["learning_rate"],
            **{name: f"{scores[name]:.3f}" for name in ("mask_token_loss", "unigram_loss")},
        }

    def fine_tune(self, model: Path, task: str) -> str:
        """The test accuracy of `bert-tf train`, for each seed."""
        train, test = recipe.rows_of(recipe.Trial(task, _TASK_ROWS[task]), self.data_dir)
        labelled.write(train, self.work / "train.csv")
        labelled.write(test, self.work / "test.csv")
        tuned = self.work / "tuned"
        files = [f"--{split}_file={self.work / split}.csv" for split in ("train", "test")]
        accuracies = []
        for seed in _SEEDS:
            shutil.rmtree(tuned, ignore_errors=True)
            own = f"--init_checkpoint={model}", f"--output_dir={tuned}", f"--seed={seed}"
            main.execute("train", [*files, *own, "--method=fine_tuning", "--noxla"])
            accuracies.append(scores_in(tuned, "test_scores.txt")["test_accuracy"])
        return " ".join(f"{100 * accuracy:.1f}" for accuracy in accuracies)

    def _vocabulary(self, language: str) -> tuple[Path, Path]:
        """The corpus, and the vocabulary that is learned from it."""
        corpus, vocabulary = self.work / f"{language}.jsonl", self.work / f"{language}.vocab"
        if not vocabulary.exists():
            prose.write(_PROSE[language](self.data_dir), corpus)
            files = f"--input_file={corpus}", f"--output_file={vocabulary}"
            main.execute("build_vocab", [*files, "--vocab_size=8192"])
        return corpus, vocabulary

    def _model(self, setting: Setting) -> list[str]:
        _, vocabulary = self._vocabulary(setting.language)
        config = self.work / "config.json"
        auto.config_of(setting.size, len(read_pieces(str(vocabulary)))).write(str(config))
        return [f"--vocab_file={vocabulary}", f"--bert_config_file={config}"]

    def _records(self, language: str, length: int, seed: int = 12345) -> tuple[Path, Path]:
        corpus, vocabulary = self._vocabulary(language)
        paths = [self.work / f"{language}-{length}-{seed}.{part}" for part in ("train", "eval")]
        if not paths[0].exists():
            files = f"--input_file={corpus}", f"--vocab_file={vocabulary}"
            outputs = f"--output_file={paths[0]}", f"--output_eval_file={paths[1]}"
            rest = f"--max_seq_length={length}", f"--random_seed={seed}", "--eval_fraction=0.03"
            main.execute("create_pretraining_data", [*files, *outputs, *rest])
        return paths[0], paths[1]


def _timed(arguments: Sequence[str]) -> float:
    return seconds(main.execute, "run_pretraining", arguments)


@contextlib.contextmanager
def _changed(variant: Variant) -> Iterator[None]:
    def scaled(rule: Any, factor: float) -> Any:
        return lambda *arguments: factor * rule(*arguments)

    with contextlib.ExitStack() as stack:
        for name, factor in variant.factors.items():
            stack.enter_context(mock.patch.object(auto, name, scaled(getattr(auto, name), factor)))
        for name, function in variant.patches.items():
            stack.enter_context(mock.patch.object(head_start, name, function))
        yield


def _main(arguments: list[str]) -> None:
    names = arguments[1:] or ["ablation", *RACES]
    unknown = set(names) - {"ablation", *RACES}
    if unknown:
        raise app.UsageError(f"{min(unknown)} is not one of ablation, {', '.join(RACES)}.")
    console.set_up()
    study = Study(Path(flags.FLAGS.data_dir), Path(flags.FLAGS.work_dir))
    for name in names:
        print(study.ablation() if name == "ablation" else study.race(name))


if __name__ == "__main__":
    flags.DEFINE_string("data_dir", None, "Holds bbc/, luxun/ and so on.", required=True)
    flags.DEFINE_string("work_dir", "runs/benchmarks/pretraining", "Keeps the results.")
    app.run(_main)
