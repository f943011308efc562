import pathlib
import re

import setuptools

ROOT = pathlib.Path(__file__).parent
EXTRAS = {
    "beam": ["apache-beam[gcp]>=2.70"],
    "gpu": ["tensorflow[and-cuda]~=2.20.0"],
    "jax": ["jax>=0.10.2"],
    "onnx": ["onnx>=1.17", "tf2onnx>=1.17"],
    "search": ["usearch>=2.16"],
    "trials": ["optuna>=4"],
}
EXTRAS["openvino"] = [*EXTRAS["onnx"], "openvino>=2025.2"]
TOOLS = ["hypothesis", "mypy", "psutil", "pytest", "pytest-xdist", "ruff", "selenium", "setuptools"]
TOOLS += ["ipykernel", "nbclient"]  # To run the notebook.
TOOLS += ["cohere>=5.13", "openai>=2"]  # The server is tested with these clients.
# tf-models-official brings this in. uv would lock 1.3, which pip refuses on Python 3.11.
TOOLS += ["backports.strenum<1.3"]

setuptools.setup(
    name="bert-tf",
    version=re.findall(r'__version__ = "(.*)"', (ROOT / "bert_tf/__init__.py").read_text())[0],
    description="Google's BERT commands, checkpoints and records on TensorFlow 2 and Keras 3",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.11,<3.14",
    packages=setuptools.find_packages(include=["bert_tf*"]),
    package_data={"bert_tf": ["py.typed", "*.pyi", "**/*.html", "**/*.txt"]},
    entry_points={"console_scripts": ["bert-tf = bert_tf.commands.main:main"]},
    install_requires=[
        *(ROOT / "bert_tf/slim-requirements.txt").read_text().splitlines(),
        "h5py>=3.11",
        "huggingface-hub>=1.23",  # No higher: the transformers in Colab needs one below 2.
        "jieba>=0.42",
        "keras>=3.15.1,<3.16",  # keras-nlp 0.32 does not import under 3.16.
        "keras-nlp~=0.32.0",
        "matplotlib>=3.9",
        "ml-dtypes>=0.5",
        "pyarrow>=15",
        "scikit-learn>=1.6",
        "scipy>=1.13",
        "seqeval>=1.2",
        "tabulate>=0.9",
        "tensorflow~=2.20.0",  # tf-models-official and tensorflow-tpu stop at 2.20.
        "tensorflow-serving-api~=2.20.0",
        "tensorflow-text~=2.20.1",
        "tf-models-official~=2.20.0",
    ],
    extras_require={
        **EXTRAS,
        "dev": [
            *TOOLS,
            "apache-beam>=2.70",
            *(need for name in ("jax", "openvino", "search", "trials") for need in EXTRAS[name]),
        ],
    },
)
