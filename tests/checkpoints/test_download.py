"""Downloads by Hugging Face's real client, from a small hub on loopback."""

import hashlib
import http.server
import json
import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.support import environment

pytestmark = pytest.mark.slow
FILES = {
    "config.json": b"{}",
    "vocab.txt": b"[UNK]\n",
    "modules.json": b"[]",
    "1_Pooling/config.json": b"{ }",
    "merges.txt": b"a b",
    "sentencepiece.bpe.model": b"pieces",
    "model.safetensors": b"weights" * 1000,
}
UNWANTED = [
    "pytorch_model.bin",
    "tf_model.h5",
    "pickled.model",
    "onnx/model.onnx",
    "onnx/config.json",
    "data.json",
]
STORED = FILES | {name: name.encode() for name in UNWANTED}
COMMIT = "a" * 40
LOCATE = """
import sys, time
time.sleep = lambda _: None  # The client's pauses between attempts.
from bert_tf import UserError
from bert_tf.checkpoints.locate import locate
try:
    print(locate(sys.argv[1]).folder)
except UserError as error:
    sys.exit(str(error))
"""


def etag(content):
    return hashlib.sha1(content).hexdigest()


def files_in(folder):
    paths = [path for path in Path(folder).rglob("*") if path.is_file()]
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def fill_cache(home, repository):
    """As transformers does, which has no use for the other files."""
    root = home / "hub" / f"models--{repository.replace('/', '--')}"
    (folder := root / "snapshots" / COMMIT).mkdir(parents=True)
    (root / "refs").mkdir()
    (root / "refs/main").write_text(COMMIT)
    for name in ("config.json", "vocab.txt", "model.safetensors"):
        (folder / name).write_bytes(FILES[name])
    return str(folder)


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        name = re.sub(f".*/resolve/(main|v2|{COMMIT})/|.*", "", self.path, count=1)
        self.server.asked.append(name)
        fault = self.server.faults.get(name) or self.server.faults.get("*")
        if fault == "unreachable":
            return b""
        if isinstance(fault, tuple):
            self.send_response(fault[0])
            self.send_header("X-Error-Code", fault[1])
            self.send_header("Content-Length", "0")
            self.end_headers()
            return b""
        if "/tree/" in self.path:
            files = [
                {"type": "file", "path": path, "size": len(data), "oid": etag(data)}
                for path, data in STORED.items()
                if self.server.faults.get(path) != "absent"
            ]
            content = json.dumps(files).encode()
        else:
            content = STORED.get(name) or json.dumps({"id": "some/model", "sha": "b" * 40}).encode()
        self.send_response(200)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("ETag", etag(content))
        self.end_headers()
        return content[: 100 if fault == "cut" else None]

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.faults, server.asked = {}, []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def locate(hub, tmp_path):
    def located(name):
        own = {name: v for name, v in environment().items() if not name.startswith("HF_")}
        own |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path)}
        line = [sys.executable, "-c", LOCATE, name]
        return subprocess.run(line, env=own, capture_output=True, text=True, check=False)

    return located


@pytest.mark.parametrize("fault", [{"model.safetensors": "cut"}, {"modules.json": "unreachable"}])
def test_an_interrupted_download_never_looks_whole(hub, locate, fault):
    hub.faults = fault
    for _ in range(2):
        assert "could not be downloaded" in locate("some/model").stderr
    hub.faults = {}
    assert files_in(locate("some/model").stdout.strip()) == FILES


def test_with_no_network_a_cached_model_works_and_another_is_explained(hub, locate):
    folder = locate("some/model").stdout
    assert "some--model" in folder
    hub.faults, hub.asked = {"*": "unreachable"}, []
    assert locate("some/model").stdout == folder
    assert not hub.asked
    assert "Check the network" in locate("other/model").stderr


def test_a_cache_that_another_tool_filled_is_completed_first(hub, locate, tmp_path):
    folder = fill_cache(tmp_path, "some/model")
    hub.faults = {"*": "unreachable"}
    assert f"name {folder}" in locate("some/model").stderr
    hub.faults = {}
    assert files_in(locate("some/model").stdout.strip()) == FILES


def test_googles_releases_open_from_any_cache(hub, locate, tmp_path):
    folder = fill_cache(tmp_path, "google-bert/bert-base-uncased")
    assert locate("uncased_L-12_H-768_A-12").stdout.strip() == folder
    assert not hub.asked


def test_a_release_is_fetched_by_the_names_of_its_files(hub, locate):
    found = files_in(locate("uncased_L-2_H-128_A-2").stdout.strip())
    assert found == {
        name: FILES[name] for name in ("config.json", "vocab.txt", "model.safetensors")
    }
    assert set(hub.asked) == found.keys()


def test_one_form_of_the_weights_is_fetched_from_the_named_revision(hub, locate, tmp_path):
    hub.faults = {"model.safetensors": "absent"}
    found = files_in(locate("roberta-base@v2").stdout.strip())
    assert found.keys() == FILES.keys() ^ {"model.safetensors", "pytorch_model.bin"}
    refs = tmp_path / "hub/models--FacebookAI--roberta-base/refs"
    assert [path.name for path in refs.iterdir()] == ["v2"]


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        ({"*": (403, "GatedRepo")}, "is gated"),
        ({"*": (401, "RepoNotFound")}, "if the model is private"),
        ({"*": (404, "RevisionNotFound")}, "no branch, tag or commit v2"),
        ({"*": (404, "EntryNotFound")}, "has no config.json"),
        ({"*": (429, "")}, "limiting the rate"),
        ({"model.safetensors": (503, "")}, "answered 503"),
        (
            dict.fromkeys(("model.safetensors", "pytorch_model.bin", "tf_model.h5"), "absent"),
            "has only onnx/model.onnx",
        ),
    ],
)
def test_each_failure_has_its_own_message(hub, locate, faults, message):
    hub.faults = faults
    assert message in locate("some/model@v2").stderr
