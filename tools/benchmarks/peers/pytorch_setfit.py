"""SetFit with its paper's settings, and a frozen encoder under scikit-learn's logistic regression.

The rows are in a JSON file. Each function gives the answers to its `asked` texts, and its seconds.
"""

import json
import tempfile
import time
from pathlib import Path
from typing import Any

_MOST_STEPS = 750  # The paper's 20 rounds of pairs, on 300 rows. More would take hours on a CPU.
_BATCH_SIZE = 16


def frozen(model: str, rows_file: str) -> tuple[list[Any], float]:
    import sentence_transformers as st
    from sklearn import linear_model, multiclass

    rows = json.loads(Path(rows_file).read_text("utf-8"))
    started = time.monotonic()
    encoder = st.SentenceTransformer(model)
    encoder.max_seq_length = rows["length"]
    known, asked = (encoder.encode(rows[n], normalize_embeddings=True) for n in ("texts", "asked"))
    head = linear_model.LogisticRegression(C=10, max_iter=1000)
    if rows["is_multi"]:
        head = multiclass.OneVsRestClassifier(head.set_params(class_weight="balanced"))
    return head.fit(known, rows["labels"]).predict(asked).tolist(), time.monotonic() - started


def setfit(model: str, rows_file: str) -> tuple[list[Any], float]:
    import datasets
    import setfit

    rows = json.loads(Path(rows_file).read_text("utf-8"))
    started = time.monotonic()
    strategy = "one-vs-rest" if rows["is_multi"] else None
    classifier = setfit.SetFitModel.from_pretrained(model, multi_target_strategy=strategy)
    classifier.model_body.max_seq_length = rows["length"]
    steps = min(_MOST_STEPS, 40 * len(rows["texts"]) // _BATCH_SIZE)
    data = datasets.Dataset.from_dict({"text": rows["texts"], "label": rows["labels"]})
    with tempfile.TemporaryDirectory() as scratch:
        arguments = setfit.TrainingArguments(
            scratch,
            batch_size=_BATCH_SIZE,
            num_iterations=20,
            max_steps=steps,
            save_strategy="no",
            report_to="none",
        )
        setfit.Trainer(classifier, arguments, train_dataset=data).train()
    return classifier.predict(rows["asked"], as_numpy=True).tolist(), time.monotonic() - started
