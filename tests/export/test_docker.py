"""The Dockerfile's steps, followed by hand: no test has a Docker engine."""

import json
import os
import re
import sys
import tarfile

import pytest

import bert_tf
from tests.serving import PREDICT, started
from tests.support import ROOT, assert_same_answers, environment, run


@pytest.mark.slow
def test_an_onnx_export_holds_all_that_its_dockerfile_serves(tmp_path, capsys, monkeypatch):
    model, version = ROOT / "tests/data/release_1/single", tmp_path / "onnx/1"
    run("export", model_dir=model, export_dir=version.parent, format="onnx", model_name="Bert")
    assert f"docker build -t bert {version}\n" in capsys.readouterr().out
    text = (version / "Dockerfile").read_text().replace(" /app", f" {tmp_path}/app")
    steps = dict(line.split(" ", 1) for line in text.splitlines())
    archive, app = steps["ADD"].split()
    with tarfile.open(version / archive) as code:
        assert {entry.uname for entry in code} == {""}
        code.extractall(app, filter="data")
    assert os.path.isfile(re.search(r"-r (\S+)", steps["RUN"])[1])

    _, *arguments = json.loads(steps["ENTRYPOINT"].replace("=/model", f"={version.parent}"))
    monkeypatch.chdir(app)  # `python -m` looks here first.
    line = [sys.executable, *arguments, "--port=0", "--grpc_port=0"]
    with started(line, environment()) as server:
        reply = server.ask(PREDICT.replace("bert", "Bert"), {"instances": ["a red kettle"]})
        assert_same_answers(
            reply.json["predictions"], bert_tf.load(model).predict(["a red kettle"])
        )
        assert server.ask("/").status == 200
