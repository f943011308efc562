"""The child process in which a fork's TensorFlow 1 script is imported. See `readers/processors.py`.

It is run by its path, with a folder that holds `request.json`. There it writes `labels.json` and
`SPLIT.jsonl` for each split; or, for what fails, `labels.error` or `SPLIT.error`.
"""

import ast
import contextlib
import functools
import importlib
import importlib.machinery
import importlib.util
import inspect
import json
import sys
import sysconfig
import traceback
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

# What scripts import for their networks and their training, which reading does not need.
_NOT_NEEDED = {"modeling", "optimization", "tf_metrics", "tensorflow_estimator", "horovod"}
_GONE = ("tensorflow.contrib", "tensorflow.estimator", "tensorflow.python.estimator")


class Absent(types.ModuleType):
    """Stands in for a missing module and all that is in it, but only while the script loads."""

    is_loading = True

    def __getattr__(self, name: str) -> "Absent":
        if name.startswith("__"):
            raise AttributeError(name)
        return Absent(f"{self.__name__}.{name}")

    def __call__(self, *_: Any, **__: Any) -> "Absent":
        if not Absent.is_loading:
            raise RuntimeError(f"{self.__name__} does not exist here, so examples cannot use it")
        return self

    def __mro_entries__(self, _: Any) -> tuple[type, ...]:
        return (type("Absent", (), {}),)


class StandIns:
    """The last of Python's finders, so a fork's own copy of a module always comes first."""

    def find_spec(self, name: str, *_: Any) -> importlib.machinery.ModuleSpec | None:
        parts = name.split(".")
        is_googles = name in ("bert", "tokenization", "bert.tokenization")
        if is_googles or name.startswith(_GONE) or _NOT_NEEDED.intersection(parts):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> types.ModuleType | None:
        if spec.name in ("tokenization", "bert.tokenization"):
            return importlib.import_module("bert_tf.tokenization")
        return None if spec.name == "bert" else Absent(spec.name)

    def exec_module(self, _: types.ModuleType) -> None:
        pass


def load_script(script: Path, flags: dict[str, Any], own_flags: dict[str, str]) -> types.ModuleType:
    import tensorflow.compat.v1 as v1
    from absl.flags import FLAGS

    v1.disable_v2_behavior()
    v1.python = sys.modules["tensorflow.python"]
    v1.contrib = Absent("tf.contrib")
    v1.estimator = Absent("tf.estimator")
    sys.modules["tensorflow"] = v1
    sys.modules["tensorflow_hub"] = Absent("tensorflow_hub")
    sys.meta_path.append(StandIns())

    root = script.parent
    while (root / "__init__.py").exists():
        root = root.parent
    sys.path[:0] = [str(script.parent), str(root), str(Path.cwd())]
    sys.path.append(str(Path(__file__).parents[2]))
    sys.argv = [str(script), *(f"--{name}={value}" for name, value in own_flags.items())]
    FLAGS.mark_as_parsed()
    name = ".".join(script.relative_to(root).with_suffix("").parts)
    spec: Any = importlib.util.spec_from_file_location(name, script)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    Absent.is_loading = False
    for name, value in (flags | own_flags).items():
        if name in FLAGS:
            FLAGS[name].parse(value)
    return module


def listed_under(task: str, script: Path) -> str:
    """A class's name, from the script's `processors = {...}`, which is in a `main` not run."""
    table: dict[str, str] = {}
    for node in ast.walk(ast.parse(script.read_bytes())):
        match node:
            case ast.Assign([ast.Name(name)], ast.Dict(keys, values)) if (
                "processor" in name.lower()
            ):
                pairs = zip(keys, map(ast.unparse, values), strict=True)
                table |= {str(k.value).lower(): v for k, v in pairs if isinstance(k, ast.Constant)}
    if task.lower() not in table:
        others = f"Its tasks are {', '.join(table)}" if table else "Name a class as SCRIPT.py:CLASS"
        raise LookupError(f"it lists no processor for {task}. {others}")
    return table[task.lower()]


def attribute(owner: Any, name: str) -> Any:
    return getattr(owner, name, None)


def call(function: Callable[..., Any], flags: dict[str, Any]) -> Any:
    """Fills parameters, such as a constructor's `output_dir`, from the flags of their names."""
    names = inspect.signature(function).parameters
    return function(**{name: flags[name] for name in names if name in flags})


def labels_of(processor: Any, flags: dict[str, Any]) -> list[Any]:
    labels = call(processor.get_labels, flags)
    return [] if labels is None or isinstance(labels, set) else list(labels)  # A set has no order.


def plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="ignore")  # As the tokenizer in Google's BERT code does.
    return value.tolist() if hasattr(value, "tolist") else str(value)


def explain(error: BaseException, script: Path) -> str:
    """The error, at the last line of the fork's own code that led to it."""
    libraries = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    others = (*libraries, str(Path(__file__).parents[1]), "<")
    frames = traceback.extract_tb(error.__traceback__)
    own = [(f.filename, f.lineno, f.line) for f in frames if not f.filename.startswith(others)]
    if isinstance(error, SyntaxError):
        own.append((str(error.filename), error.lineno, error.text))
    cause = f"{type(error).__name__}: {error}"
    if not own:
        return f"{script}: {cause}"
    file, number, line = own[-1]
    return f"{file}:{number}: {cause}\n    {(line or '').strip()}"


def read(processor_class: type, request: dict[str, Any], folder: Path, labels_first: bool) -> bool:
    """Returns whether it gave labels and the first split. Errors wait until a split is used."""
    flags = request["flags"] | request["own_flags"]
    processor = call(processor_class, flags)
    splits = request["splits"]
    steps = ["labels", *splits] if labels_first else dict.fromkeys(["train", "labels", *splits])
    labels: list[Any] = []
    for step in steps:
        (folder / f"{step}.error").unlink(missing_ok=True)
        try:
            if step == "labels":
                labels = labels_of(processor, flags)
                (folder / "labels.json").write_text(json.dumps(labels, default=plain))
                continue
            examples = getattr(processor, f"get_{step}_examples")(flags["data_dir"])
            with open(folder / f"{step}.jsonl", "w") as file:
                for example in examples:
                    fields = {
                        n: getattr(example, n) for n in request["fields"] if hasattr(example, n)
                    }
                    print(json.dumps(fields, default=plain), file=file)
        except (Exception, SystemExit) as error:
            text = explain(error, Path(request["script"]))
            (folder / f"{step}.error").write_text(text, "utf-8", "replace")
    return bool(labels) and not any((folder / f"{s}.error").exists() for s in splits[:1])


def main(folder: Path) -> None:
    request = json.loads((folder / "request.json").read_text())
    script = Path(request["script"])
    try:
        module = load_script(script, request["flags"], request["own_flags"])
        name = listed_under(request["name"], script) if request["is_task"] else request["name"]
        processor_class = functools.reduce(attribute, name.split("."), module)
        if not inspect.isclass(processor_class):
            found = [n for n, value in vars(module).items() if inspect.isclass(value)]
            found = [n for n in found if hasattr(getattr(module, n), "get_train_examples")]
            raise LookupError(f"no class {name}. Its processors are {', '.join(found)}")
        # Google's code asks for the labels first, but some forks gather them from the data.
        if not read(processor_class, request, folder, labels_first=True):
            with contextlib.suppress(Exception):
                read(processor_class, request, folder, labels_first=False)
    except (Exception, SystemExit) as error:
        (folder / "labels.error").write_text(explain(error, script), "utf-8", "replace")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
