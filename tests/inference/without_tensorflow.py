"""The program of `test_without_tensorflow.py`. It runs in the folder of the exports."""

import importlib
import json
import pkgutil
import sys
from pathlib import Path

for library in ("tensorflow", "keras"):
    sys.modules[library] = None  # Importing it now fails.


def modules_that_need_tensorflow():
    for package in ("inference", "server", "search"):
        path = importlib.import_module(f"bert_tf.{package}").__path__
        for module in pkgutil.walk_packages(path, f"bert_tf.{package}."):
            try:
                importlib.import_module(module.name)
            except ImportError:
                yield module.name


def main(text, faq, release):
    import bert_tf
    from bert_tf.commands.main import execute
    from bert_tf.search.options import RankingOptions
    from bert_tf.search.routes import search_routes
    from bert_tf.server import listening
    from bert_tf.server.options import ServerOptions
    from tests.serving import CLASSIFY, PREDICT, serving

    found = {}
    execute(
        "predict", ["--model_dir=single_onnx", f"--text={text}", "--explain", "--output_file=a"]
    )
    found["predict"] = Path("a").read_text()
    execute("predict", [f"--model_dir={release}/onnx", f"--text={text}"])
    found["load"] = {
        engine: bert_tf.load("single_onnx", engine=engine).predict([text])[0]
        for engine in ("onnxruntime", "openvino")
    }
    found["released"] = bert_tf.load(f"{release}/onnx", engine="openvino").predict([text])
    found["evaluate"] = bert_tf.load("single_onnx").evaluate(f"{release}/single.tsv")

    execute("search", ["--init_checkpoint=pretrained_onnx", f"--input_file={faq}", "--index_dir=i"])
    found["hits"] = bert_tf.Index.open("i").search([text])
    found["built"] = bert_tf.build_index(faq, "pretrained_onnx").search([text])
    found["vectors"] = bert_tf.embed([text], "pretrained_onnx").tolist()

    options = ServerOptions("single_onnx")
    routes = search_routes("i", RankingOptions(reranker="pairs_onnx"), options)
    with serving("single_onnx", routes, grpc_port=0) as server:
        found["served"] = server.ask(PREDICT, {"instances": [text]}).json
        body = {"signature_name": "classify", "examples": [{"text": text}]}
        found["classified"] = server.ask(CLASSIFY, body).json
        found["reranked"] = server.ask("/v1/search", {"queries": [text]}).json

    found["has_telemetry"] = "openvino_telemetry" in sys.modules
    found["need_tensorflow"] = sorted(modules_that_need_tensorflow())
    Path("found.json").write_text(json.dumps(found))
    listening._exit(0)  # As `serve` ends. Python's teardown can crash the server's threads.


if __name__ == "__main__":
    main(*sys.argv[1:])
