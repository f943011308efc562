# Third-party packages come from the python3 on PATH: activate .venv first.

py_library(
    name = "bert_tf",
    srcs = glob(["bert_tf/**/*.py"]),
    data = glob([
        "bert_tf/**/*.html",
        "bert_tf/**/*.txt",
        "bert_tf/*.pyi",
    ]),
    imports = ["."],
    visibility = ["//visibility:public"],
)

[
    py_binary(
        name = script.split("/")[-1][:-len(".py")],
        srcs = [script],
        main = script,
        deps = [":bert_tf"],
    )
    for script in glob(
        [
            "run_*.py",
            "tools/*.py",
        ],
        exclude = [
            "tools/__init__.py",
            "tools/quickstart.py",
        ],
    )
]

[
    py_test(
        name = package + "_test",
        size = "large",
        srcs = glob(["tests/**/*.py"]),
        args = ["tests/" + package],
        data = glob(["tests/data/**"]) + [
            "pyproject.toml",
            "tools/setup_tpu.sh",
        ],
        main = "tests/__main__.py",
        deps = [":bert_tf"],
    )
    for package in [
        "batching",
        "checkpoints",
        "model",
        "readers",
        "text",
    ]
]
