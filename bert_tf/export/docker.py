"""A Dockerfile that serves one version of an ONNX export. The version holds all that it needs."""

import os
import pathlib
import shlex
import tarfile

from bert_tf import storage
from bert_tf.export.options import KEY_VARIABLE
from bert_tf.export.tf_serving import PORTS
from bert_tf.inference.versions import EXTRA_ASSETS

_PACKAGE = pathlib.Path(__file__).parent.parent
_SUFFIXES = ".py", ".pyi", ".html", ".txt"
_CODE = f"{EXTRA_ASSETS}/bert_tf.tar.gz"
_DOCKERFILE = """\
FROM python:3.12-slim
ADD {code} /app/
RUN pip install --no-cache-dir -r /app/bert_tf/slim-requirements.txt && python -m compileall -q /app
COPY --chown=nobody . /model/{version}/
ENV PYTHONPATH=/app
USER nobody
EXPOSE 8500 8501
ENTRYPOINT ["python", "-m", "bert_tf", "serve", "--model_dir=/model/{version}"]
CMD ["--host=0.0.0.0", "--grpc_port=8500"]
"""


def write(version_dir: str, version: str) -> None:
    """With bert-tf's own code, so that the image runs what the export was checked with."""
    text = _DOCKERFILE.format(code=_CODE, version=version)
    storage.write_text(os.path.join(version_dir, "Dockerfile"), text)
    with (
        storage.writing(os.path.join(version_dir, _CODE)) as file,
        tarfile.open("", "w:gz", file, compresslevel=6) as archive,
    ):
        for path in sorted(path for path in _PACKAGE.rglob("*") if path.suffix in _SUFFIXES):
            entry = tarfile.TarInfo(path.relative_to(_PACKAGE.parent).as_posix())
            entry.size = path.stat().st_size  # Its owner's name stays out.
            with path.open("rb") as content:
                archive.addfile(entry, content)


def commands(version_dir: str, model_name: str) -> str:
    image = model_name.lower()
    build = ["docker", "build", "-t", image, version_dir]
    run = ["docker", "run", "--rm", "-e", KEY_VARIABLE, *PORTS, image]
    return f"{shlex.join(build)}\n{shlex.join(run)}"
