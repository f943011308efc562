"""The rules of docs/architecture.md, checked on the source's syntax."""

import ast
import functools
import graphlib
import re

import pytest

from bert_tf.tasks.table import PARTS
from tests.support import ROOT

PACKAGES = [
    *("text", "readers", "backends", "model", "batching", "checkpoints", "runtime", "tasks"),
    *("inference", "export", "server", "search", "training", "tuning", "reports", "fine_tuning"),
    *("pretraining", "commands"),
]
# Importing any of these, or any module below them, loads neither TensorFlow nor Keras.
LIGHT = [
    *("api", "text", "readers", "tasks", "inference", "server", "search", "commands"),
    *("batching.batch_types", "batching.packing", "checkpoints.folder", "runtime.devices"),
]
BUT_FOR = re.compile(
    r"tasks\.(objective|pretraining|(\w+\.)?learning)"
    r"|inference\.engines\.(keras_model|saved_model|pretraining_heads|conversion|bert_graph)"
)
# These load Keras, and under JAX nothing more.
STEP = [
    *("model", "backends.jax_ops", "runtime.jax", "tasks"),
    *("training.trainer", "training.optimizer", "training.whole_batch"),
]
TENSORFLOW = {"tensorflow", "tensorflow_text", "tf_keras", "official", "orbit", "keras_nlp"}


def name_of(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


TREES = {name_of(path): ast.parse(path.read_text()) for path in ROOT.glob("bert_tf/**/*.py")}


def below(*names):
    starts = tuple(f"bert_tf.{name}." for name in names)
    return sorted(module for module in TREES if f"{module}.".startswith(starts))


def imported(nodes):
    """Dotted names, of modules and of what is taken from them."""
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names)


def own_modules(names):
    found = (name if name in TREES else name.rpartition(".")[0] for name in names)
    return {name for name in found if name in TREES}


@functools.cache
def libraries_loaded_by(module):
    """At once, by its own imports at the top and by theirs, its packages' included."""
    names = list(imported(TREES[module].body))
    modules = own_modules(names) | {module.rpartition(".")[0]} - {""}
    libraries = {name.partition(".")[0] for name in names}
    return libraries.union(*map(libraries_loaded_by, modules - {module}))


def users_of(*prefixes):
    """The modules that import any of these, anywhere."""
    return {
        module
        for module, tree in TREES.items()
        if any(f"{name}.".startswith(prefixes) for name in imported(ast.walk(tree)))
    }


def test_each_package_has_its_tests():
    assert {path.parent.name for path in ROOT.glob("bert_tf/*/__init__.py")} == set(PACKAGES)
    assert {path.parent.name for path in ROOT.glob("tests/*/test_*.py")} == set(PACKAGES)


def test_the_manual_lists_the_packages_in_their_order():
    table = (ROOT / "docs/architecture.md").read_text().split("\n## ")[1]
    assert re.findall(r"^\| `(\w+)`", table, re.M) == PACKAGES


@pytest.mark.parametrize("package", PACKAGES)
def test_a_package_is_imported_only_by_those_after_it(package):
    after = PACKAGES[PACKAGES.index(package) :]
    assert users_of(f"bert_tf.{package}.") <= set(
        below(*after, "api", "estimators", "tokenization", "__main__")
    )


def test_no_package_imports_the_python_api():
    assert users_of("bert_tf.api.", "bert_tf.estimators.") <= {"bert_tf.estimators"}


def test_no_modules_import_each_other_even_late_or_in_a_longer_circle():
    graph = {name: own_modules(imported(ast.walk(tree))) - {name} for name, tree in TREES.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(TREES)


def test_what_needs_no_network_loads_neither_tensorflow_nor_keras():
    modules = [
        name for name in below(*LIGHT) if not BUT_FOR.fullmatch(name.removeprefix("bert_tf."))
    ]
    heavy = TENSORFLOW | {"keras", "jax"}
    assert [name for name in modules if libraries_loaded_by(name) & heavy] == []
    assert "tensorflow" in libraries_loaded_by("bert_tf.fine_tuning.fine_tune")  # By way of others.


def test_the_step_loads_no_tensorflow():
    assert [name for name in below(*STEP) if libraries_loaded_by(name) & TENSORFLOW] == []


def test_the_text_and_its_readers_never_use_tensorflow_even_late():
    assert users_of("tensorflow.", "keras.").isdisjoint(below("text", "readers"))


def test_only_the_commands_know_of_flags():
    assert users_of("absl.flags.", "absl.app.") <= set(below("commands"))


def test_a_task_is_named_only_in_its_folder_in_the_table_and_in_its_ops():
    """Any model also gives vectors, so other packages know that task."""
    for folder in {task.__module__.split(".")[2] for task in PARTS} - {"embedding"}:
        allowed = below(f"tasks.{folder}", "tasks.table", f"export.ops.{folder}")
        assert users_of(f"bert_tf.tasks.{folder}.") <= set(allowed), folder


def test_only_the_runtime_asks_for_the_kind_of_device_or_a_dry_run():
    asked = {"dry_run_replicas", "tpu_dry_run", "is_tpu", "use_tpu"}
    askers = {
        module
        for module in below(*PACKAGES)
        if any(getattr(node, "attr", "") in asked for node in ast.walk(TREES[module]))
    }
    assert {module.split(".")[1] for module in askers} == {"runtime"}


def test_one_place_decides_what_is_deleted():
    deleting = re.compile(r"storage\.remove\(|\brmtree\(|os\.(remove|unlink|replace)\(")
    found = {
        path.name for path in ROOT.glob("bert_tf/**/*.py") if deleting.search(path.read_text())
    }
    assert found == {"outputs.py", "storage.py", "lock.py"}  # A lock removes its own file.


def test_nothing_says_to_install_the_project_by_its_name():
    """It is not on PyPI, where a stranger could take the name."""
    files = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("bert_tf/**/*.py")]
    by_name = re.compile(r"(?<!/)bert-tf\[|pip install '?bert-tf")
    assert [path.name for path in files if by_name.search(path.read_text())] == []


def test_the_manual_names_only_source_files_that_exist():
    pages = [ROOT / "docs/architecture.md", ROOT / "docs/contributing.md"]
    named = {
        name for page in pages for name in re.findall(r"`([a-z_0-9/]+\.py)`", page.read_text())
    }
    paths = [
        str(path) for top in ("bert_tf", "tests", "tools") for path in ROOT.glob(f"{top}/**/*.py")
    ]
    assert [name for name in named if not any(path.endswith(f"/{name}") for path in paths)] == []
