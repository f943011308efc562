"""Turns the records of annotation tools into flat ones: a text, with its label or entities."""

from typing import Any

from bert_tf.errors import UserError

UNANNOTATED = object()  # The label of a text that nobody has annotated, or that was rejected.
_OLD_DOCCANO = {"id", "text", "annotations", "meta", "metadata", "annotation_approver"}


def flattened(record: Any, path: str, line: int) -> Any:
    """A record of no known tool stays as it is."""
    if isinstance(record, list) and [type(part) for part in record] == [str, dict]:  # spaCy
        return {"text": record[0], **record[1]}
    if not isinstance(record, dict):
        return record
    done = record.get("annotations", record.get("completions"))
    if isinstance(record.get("data"), dict) and isinstance(done, list):
        try:
            return _of_label_studio(record, done, f"{path}:{line}")
        except UserError:
            raise
        except (AttributeError, KeyError, TypeError, ValueError):
            raise UserError(
                f"{path}:{line}: expected Label Studio's annotations > result > value. Export the "
                "project again as JSON."
            ) from None
    if "_task_hash" in record or "_input_hash" in record:  # Prodigy
        if record.get("answer", "accept") != "accept":
            return record | {"label": UNANNOTATED}
        chosen = {"label": {"choices": record["accept"]}} if "accept" in record else {}
        return {"spans": []} | chosen | record
    if "annotation_id" in record and "annotator" in record:  # Label Studio's JSON-MIN
        lists = [value for value in record.values() if isinstance(value, list)]
        return {"spans": [part for value in lists for part in value if _is_span(part)]} | record
    if isinstance(done, list) and record.keys() <= _OLD_DOCCANO and all(map(_is_class, done)):
        return record | {"label": list(dict.fromkeys(str(entry["label"]) for entry in done))}
    if isinstance(record.get("data"), str) and record.keys() <= {"id", "data", "label"}:  # doccano
        return {"text": record["data"]} | record
    return record


def _is_span(value: Any) -> bool:
    return isinstance(value, dict) and "start" in value and "labels" in value


def _is_class(entry: Any) -> bool:
    return isinstance(entry, dict) and {"label", "user"} <= {*entry} and "start_offset" not in entry


def _of_label_studio(task: dict[str, Any], done: list[Any], where: str) -> dict[str, Any]:
    done = [entry for entry in done if not entry.get("was_cancelled")]
    done = [entry for entry in done if entry.get("ground_truth")] or done
    found = [_fields(entry["result"]) for entry in done]
    if any(fields != found[0] for fields in found):
        raise UserError(
            f"{where}: the task's annotations differ. Keep one, or mark one as ground truth."
        )
    fields = found[0] if found else {"label": UNANNOTATED}
    return {"id": task.get("id"), **task["data"], **fields}


def _fields(result: list[dict[str, Any]]) -> dict[str, Any]:
    """The entities, and a field for each control. A task's only control is its label."""
    spans = []
    controls = {}
    for part in result:
        value = part.get("value", {})
        chosen = [*value.get("choices", ()), *map(">".join, value.get("taxonomy", ()))]
        chosen += [value[key] for key in ("rating", "number") if key in value]
        if _is_span(value):
            spans.append(value)
        elif chosen and "start" not in value:  # Otherwise it is about one entity.
            controls[part.get("from_name", "label")] = {"choices": sorted(chosen)}
    spans.sort(key=lambda span: float(span["start"]))
    label: dict[str, list[Any]] = next(iter(controls.values()), {"choices": []})
    if len(controls) > 1:
        label = {"controls": sorted(controls)}
    return {"label": label, **controls, "entities": spans}
