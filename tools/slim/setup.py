"""bert-tf's own code, with only the libraries that answer with an ONNX export."""

import os
import pathlib
import re

import setuptools

ROOT = pathlib.Path(__file__).resolve().parents[2]
PACKAGE = ROOT / "bert_tf"

setuptools.setup(
    name="bert-tf-slim",
    version=re.findall(r'__version__ = "(.*)"', (PACKAGE / "__init__.py").read_text())[0],
    description="bert-tf's predict, serve and search for ONNX exports, without TensorFlow",
    license="Apache-2.0",
    python_requires=">=3.11",
    packages=setuptools.find_packages(str(ROOT), include=["bert_tf*"]),
    package_dir={"bert_tf": os.path.relpath(PACKAGE)},
    package_data={"bert_tf": ["py.typed", "*.pyi", "**/*.html", "**/*.txt"]},
    entry_points={"console_scripts": ["bert-tf = bert_tf.commands.main:main"]},
    install_requires=(PACKAGE / "slim-requirements.txt").read_text().splitlines(),
)
