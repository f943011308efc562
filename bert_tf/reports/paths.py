"""A report gets passed around, so it does not show where its files lie on the machine."""

import os
from collections.abc import Mapping
from typing import Any

from bert_tf import storage

ELIDED = "…/"
_PATH_FLAGS = ("init_checkpoint", "teacher", "labels", "head", "processor")


def shown(path: str) -> str:
    """Relative to the working directory. A path outside that shows only its last part."""
    if storage.is_remote(path) or not os.path.isabs(path):
        return path
    for here in (os.getcwd(), os.environ.get("PWD", "")):  # They differ behind a link.
        is_here = os.path.isabs(here) and os.path.realpath(here) == os.path.realpath(".")
        if is_here and here != "/" and os.path.commonpath([here, path]) == here:
            return os.path.relpath(path, here)
    return ELIDED + os.path.basename(path.rstrip("/"))


def shown_list(paths: str) -> str:
    """As `shown`, for the comma-separated globs that some flags take."""
    parts = [paths] if os.path.exists(paths) else paths.split(",")
    return ",".join(shown(part.strip()) for part in parts)


def shown_flags(flags: Mapping[str, Any]) -> dict[str, Any]:
    found = dict(flags)
    for name, value in flags.items():
        if isinstance(value, str) and (name.endswith(("_file", "_dir")) or name in _PATH_FLAGS):
            found[name] = shown_list(value)
    return found
