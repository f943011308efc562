import re

from tests.support import ROOT

PACKAGES = [
    "text",
    "data",
    "corpus",
    "model",
    "tasks",
    "inference",
    "serving",
    "training",
    "workflows",
    "cli",
]


def test_a_package_imports_only_those_before_it():
    present = {path.parent.name for path in ROOT.glob("bert_tf/*/__init__.py")}
    assert present <= set(PACKAGES)
    for rank, package in enumerate(PACKAGES):
        for path in ROOT.glob(f"bert_tf/{package}/**/*.py"):
            imported = set(re.findall(r"(?:from|import) bert_tf\.(\w+)", path.read_text()))
            assert not imported & {*PACKAGES[rank + 1 :], "api"}, path


def test_only_the_commands_know_of_flags():
    users = {
        p.parent.name for p in ROOT.glob("bert_tf/**/*.py") if "absl import flags" in p.read_text()
    }
    assert users == {"cli"}
