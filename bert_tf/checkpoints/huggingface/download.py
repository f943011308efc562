"""Fetches a model from Hugging Face into the cache that its other clients share."""

import fnmatch
import os
from pathlib import Path

from absl import logging

from bert_tf.errors import UserError

SAFETENSORS = "model.safetensors"
_RELEASE_FILES = ("config.json", "vocab.txt", SAFETENSORS)
# Every file that can change a model's answers. Nothing large matches but weights.
_PATTERNS = [
    *_RELEASE_FILES,
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.json", "merges.txt", "spiece.model", "spm*.model", "sentencepiece*.model"),
    *("tokenizer.model", "modules.json", "sentence_*_config.json", "[0-9]_*/config.json"),
    *("config_sentence_transformers.json", f"[0-9]_Dense/{SAFETENSORS}"),
    *("config_setfit.json", "model_head.pkl"),  # They show a SetFit model, and are never opened.
    "bert_tf.json",
]


def download(repository: str, is_release: bool = False) -> str:
    """The repository's folder. The network is used only if the cache lacks one of its files."""
    import huggingface_hub  # It is slow to import, and most runs name a local model.

    folder = _whole_copy(repository, is_release)
    if folder:
        return folder
    logging.info("Downloading %s from huggingface.co, once.", repository)
    try:
        # Offline, these calls return whatever the cache holds, so the copy is checked afterwards.
        if is_release:
            for name in _RELEASE_FILES:
                huggingface_hub.hf_hub_download(repository, name)
        else:
            # A mirror may give the branch another commit than that of its files, so pin the latter.
            commit = Path(huggingface_hub.hf_hub_download(repository, "config.json")).parent.name
            huggingface_hub.snapshot_download(repository, revision=commit, allow_patterns=_PATTERNS)
        cause = "no connection"
    except Exception as error:  # The client's errors share no base class.
        cause = type(error).__name__
    folder = _whole_copy(repository, is_release)
    if folder:
        return folder
    listed = _listed_files(repository)
    partial = _cached_folder(repository)
    if listed and SAFETENSORS not in listed:
        raise UserError(
            f"{repository} has no {SAFETENSORS}, and pickled PyTorch weights are never loaded. "
            "Save the model as safetensors, and name that folder."
        )
    remedy = "fetch the model elsewhere and name its folder or zip."
    if partial and not listed:
        remedy = f"name {partial} to use that copy, which may lack files that change its answers."
    raise UserError(
        f"{repository} is not a local path, and could not be downloaded from huggingface.co "
        f"({cause}). Check the name and the network; or {remedy}"
    )


def _whole_copy(repository: str, is_release: bool) -> str | None:
    """The cached folder, if it has every file. Other tools cache only the files that they read."""
    folder = _cached_folder(repository)
    names = _RELEASE_FILES if is_release else _listed_files(repository)
    if folder and names and all(os.path.exists(os.path.join(folder, name)) for name in names):
        return folder
    return None


def _cached_folder(repository: str) -> str | None:
    import huggingface_hub

    weights = huggingface_hub.try_to_load_from_cache(repository, SAFETENSORS)
    return os.path.dirname(weights) if isinstance(weights, str) else None


def _listed_files(repository: str) -> list[str]:
    """The wanted files, from the list that `snapshot_download` caches before it fetches any."""
    import huggingface_hub

    try:
        paths = [file.path for file in huggingface_hub.get_cached_repo_tree(repository)]
    except huggingface_hub.errors.CachedRepoTreeNotFoundError:
        return []
    return [path for path in paths if any(fnmatch.fnmatchcase(path, p) for p in _PATTERNS)]
