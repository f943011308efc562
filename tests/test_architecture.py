"""The rules of docs/architecture.md, checked on the source's syntax."""

import ast
import re

import pytest

from tests.support import ROOT

PACKAGES = "text readers backends batching model checkpoints runtime tasks inference export"
PACKAGES += " server search training tuning reports fine_tuning pretraining commands"
PACKAGES = PACKAGES.split()


def nodes_of(package):
    for path in ROOT.glob(f"bert_tf/{package}/**/*.py"):
        yield from ast.walk(ast.parse(path.read_text()))


def imports_of(package):
    """Dotted names, of modules and of what is taken from them."""
    for node in nodes_of(package):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names)


def users_of(*prefixes):
    return {p for p in PACKAGES if any(name.startswith(prefixes) for name in imports_of(p))}


def test_each_package_has_its_tests():
    assert {path.parent.name for path in ROOT.glob("bert_tf/*/__init__.py")} == set(PACKAGES)
    assert {path.parent.name for path in ROOT.glob("tests/*/test_*.py")} == set(PACKAGES)


@pytest.mark.parametrize("package", [*PACKAGES, "api"])
def test_a_package_is_imported_only_by_those_after_it(package):
    after = PACKAGES[PACKAGES.index(package) :] if package in PACKAGES else []
    assert users_of(f"bert_tf.{package}") <= set(after)


def test_only_the_commands_know_of_flags():
    assert users_of("absl.flags", "absl.app") == {"commands"}


def test_one_place_decides_what_is_deleted():
    deleting = re.compile(r"storage\.remove\(|\brmtree\(|os\.(remove|unlink|replace)\(")
    found = {
        path.name for path in ROOT.glob("bert_tf/**/*.py") if deleting.search(path.read_text())
    }
    assert found == {"outputs.py", "storage.py", "lock.py"}  # A lock removes its own file.


def test_nothing_says_to_install_the_project_by_its_name():
    """It is not on PyPI, where a stranger could take the name."""
    files = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("bert_tf/**/*.py")]
    by_name = re.compile(r"(?<!/)bert-tf\[|pip install '?bert-tf")
    assert [path.name for path in files if by_name.search(path.read_text())] == []


def test_the_readers_need_no_tensorflow():
    assert "readers" not in users_of("tensorflow", "keras")


def test_only_the_table_names_the_tasks_that_learn_from_labels():
    modules = (
        f"bert_tf.tasks.{name}" for name in ("classification", "tagging", "answering", "similarity")
    )
    assert users_of(*modules) == {"tasks"}


def test_only_the_runtime_asks_for_the_kind_of_device_or_a_dry_run():
    asked = {"dry_run_replicas", "tpu_dry_run", "is_tpu", "use_tpu"}
    askers = {p for p in PACKAGES for node in nodes_of(p) if getattr(node, "attr", "") in asked}
    assert askers == {"runtime"}
