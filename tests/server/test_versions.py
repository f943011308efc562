"""Several versions at once, and their labels, as `models.config` has them."""

import json
import shutil

import pytest

from bert_tf import UserError
from bert_tf.server import watching
from bert_tf.server.app import App
from bert_tf.server.options import ServerOptions
from tests.serving import serving
from tests.support import ROOT

ONNX = ROOT / "tests/data/release_1/int8/1"
CANARY = """
model_version_policy { specific { versions: 1 versions: 2 } }
version_labels { key: "stable" value: 1 }
version_labels { key: "canary" value: 2 }
"""


@pytest.fixture(autouse=True)
def _only_the_test_polls(monkeypatch):
    monkeypatch.setattr(watching, "_POLL_SECONDS", 3600)


def add_version(folder, number):
    """Its labels start with its number."""
    path = shutil.copytree(ONNX, folder / str(number)) / "assets.extra/bert_tf.json"
    stored = json.loads(path.read_text())
    stored["task"]["labels"] = [f"{number} {label}" for label in stored["task"]["labels"]]
    path.write_text(json.dumps(stored))


def configure(folder, settings, name="bert"):
    model = f'name: "{name}" base_path: "/models/bert" model_platform: "tensorflow" {settings}'
    (folder / "models.config").write_text(f"model_config_list {{ config {{ {model} }} }}")


def answering(server, choice=""):
    """The version that answers, or the status of the refusal."""
    reply = server.ask(f"/v1/models/bert{choice}:predict", {"instances": ["a"]})
    return int(reply.json["predictions"][0]["label"][0]) if reply.status == 200 else reply.status


def served(server):
    return [one["version"] for one in server.ask("/v1/models/bert").json["model_version_status"]]


def look(server, times=2):
    for _ in range(times):
        server.app.models.watcher.poll()


def test_a_new_version_is_served_once_it_is_whole(tmp_path, caplog):
    add_version(tmp_path, 1)
    with serving(tmp_path) as server:
        add_version(tmp_path, 2)
        whole = (model := tmp_path / "2/model.onnx").read_bytes()
        model.write_bytes(whole[:1000])
        look(server, 3)
        assert (answering(server), caplog.text.count("Still serving")) == (1, 1)
        model.write_bytes(whole)
        look(server, 1)
        assert answering(server) == 1  # It might still be growing.
        look(server, 1)
        assert (answering(server), server.ask("/health").json["version"]) == (2, 2)
        assert answering(server, "/versions/1") == 404
        shutil.rmtree(tmp_path / "2")
        look(server)
        assert answering(server) == 1


def test_a_canary_becomes_stable(tmp_path, caplog):
    def by_label():
        return [answering(server, f"/labels/{label}") for label in ("stable", "canary")]

    for number in (1, 2, 3):
        add_version(tmp_path, number)
    configure(tmp_path, CANARY)
    with serving(tmp_path) as server:
        assert (by_label(), answering(server), served(server)) == ([1, 2], 2, ["2", "1"])
        assert [answering(server, f"/versions/{n}") for n in (1, 3)] == [1, 404]
        metadata = server.ask("/v1/models/bert/labels/stable/metadata").json
        assert metadata["model_spec"]["version"] == "1"
        assert server.metrics()["bert_tf_confidence_count", "1"] == 2

        assert server.ask("/v1/models/bert/labels/stabel").status == 400

        broken = {"policy": "polcy", '"canary"': '"stable"', "2": "9"}
        for old, new in broken.items():
            configure(tmp_path, CANARY.replace(old, new))
            look(server)
            assert by_label() == [1, 2]
        assert caplog.text.count("Still serving") == 3

        second = server.app.models.watcher.current
        configure(tmp_path, CANARY.replace("2", "3").replace("1", "2"))
        look(server)
        assert (by_label(), served(server)) == ([2, 3], ["3", "2"])
        assert server.app.models.one(watching.ModelSpec("bert", 2)) is second  # Not loaded again.


def test_a_broken_version_does_not_hold_up_a_label(tmp_path, caplog):
    policy = 'model_version_policy { all {} } version_labels { key: "stable" value: %d }'
    for number in (1, 2):
        add_version(tmp_path, number)
    configure(tmp_path, policy % 2)
    with serving(tmp_path) as server:
        (tmp_path / "3").mkdir()
        configure(tmp_path, policy % 1)
        look(server)
        assert answering(server, "/labels/stable") == 1
    assert f"Still serving {tmp_path}/1 as stable and {tmp_path}/2. {tmp_path}/3 is" in caplog.text


@pytest.mark.parametrize(
    ("policy", "expected"),
    [("", "3"), ("latest {}", "3"), ("latest { num_versions: 2 }", "32"), ("all {}", "321")],
)
def test_the_policies(tmp_path, policy, expected):
    for number in (1, 2, 3):
        add_version(tmp_path, number)
    configure(tmp_path, f"model_version_policy {{ {policy} }}", name="renamed")
    with serving(tmp_path) as server:
        assert served(server) == list(expected)
        assert server.ask("/v1/models/renamed").status == 200


def test_a_bad_config_is_refused_with_its_line(tmp_path):
    add_version(tmp_path, 1)
    configure(tmp_path, CANARY.replace("key", "name"))
    with pytest.raises(UserError, match=r"models.config:3:.*\"name\""):
        App(ServerOptions(str(tmp_path)))
