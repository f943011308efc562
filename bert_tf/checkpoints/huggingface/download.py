"""Fetches a model from Hugging Face into the cache that its other clients share."""

import collections
import fnmatch
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from absl import logging

from bert_tf import storage
from bert_tf.checkpoints.huggingface import stores
from bert_tf.checkpoints.huggingface.config_json import CONFIG
from bert_tf.checkpoints.huggingface.stores import ADAPTER_CONFIG, ADAPTER_FILES, SAFETENSORS
from bert_tf.errors import PassingFault, UserError

_RELEASE_FILES = (CONFIG, "vocab.txt", SAFETENSORS)
# Every file that can change a model's answers, but for its weights. Nothing large matches.
_SETTINGS = [
    *(CONFIG, ADAPTER_CONFIG, "vocab.txt", "bert_tf.json"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.json", "merges.txt", "spiece.model", "spm*.model", "sentencepiece*.model"),
    *("tokenizer.model", "modules.json", "sentence_*_config.json", "[0-9]_*/config.json"),
    "config_sentence_transformers.json",
    *("config_setfit.json", "model_head.pkl"),  # They show a SetFit model, and are never opened.
]
_OTHER_WEIGHTS = r".*\.(onnx|gguf|msgpack|ot|tflite|mlmodel|pdparams|bin|pt|pth|h5|safetensors)"


class Repository(NamedTuple):
    name: str
    revision: str | None = None  # A branch, a tag or a commit.

    def __str__(self) -> str:
        return "@".join(filter(None, self))


def download(repository: Repository, is_release: bool = False) -> str:
    """The file of its weights. The network is used only if the cache lacks one of its files."""
    import huggingface_hub  # It is slow to import, and most runs name a local model.

    path = _whole_copy(repository, is_release)
    if path:
        return path
    logging.info("Downloading %s from huggingface.co, once.", repository)
    fault = None
    try:
        with storage.explaining_faults(huggingface_hub.constants.HF_HUB_CACHE):
            _fetch(repository, is_release)
    except UserError:
        raise
    except Exception as error:  # The client's errors share no base class.
        fault = error
    # Offline, the client returns whatever the cache holds, so the copy is checked afterwards.
    path = _whole_copy(repository, is_release)
    if path:
        return path
    status = getattr(getattr(fault, "response", None), "status_code", None)
    is_unreached = status is None and not huggingface_hub.constants.HF_HUB_OFFLINE
    may_pass = fault and (is_unreached or status == 429 or (status or 0) >= 500)
    kind = PassingFault if may_pass else UserError
    raise kind(_refusal(repository, fault) or _no_copy(repository, fault))


def commit_of(folder: str) -> str | None:
    """That of a folder in the cache."""
    found = re.search(r"snapshots[/\\]([0-9a-f]{40})[/\\]?$", folder)
    return found[1] if found else None


def _fetch(repository: Repository, is_release: bool) -> None:
    import huggingface_hub

    def fetch(name: str) -> Path:
        found = huggingface_hub.hf_hub_download(repository.name, name, revision=repository.revision)
        return Path(found)

    if is_release:
        for name in _RELEASE_FILES:
            fetch(name)
        return
    try:
        first = fetch(CONFIG)
    except huggingface_hub.errors.RemoteEntryNotFoundError:
        first = fetch(ADAPTER_CONFIG)
    # A mirror may give the branch another commit than that of its files, so pin the latter.
    commit = first.parent.name
    # The first call caches the list of files, which shows the form that the weights are in.
    huggingface_hub.snapshot_download(repository.name, revision=commit, allow_patterns=_SETTINGS)
    weights = _weights(_listed(repository))
    if weights:
        huggingface_hub.snapshot_download(repository.name, revision=commit, allow_patterns=weights)


def _weights(listed: list[str]) -> list[str]:
    """One form of the model's weights, of its adapter's, and of each of its Dense modules'."""
    names = collections.defaultdict(list)
    for path in listed:
        folder, _, name = path.rpartition("/")
        names[folder].append(name)
    own = stores.needed(names[""])
    if ADAPTER_CONFIG in listed:
        own += stores.needed(names[""], ADAPTER_FILES)
    dense = [folder for folder in names if re.fullmatch(r"\d_Dense", folder) and own]
    return own + [f"{folder}/{name}" for folder in dense for name in stores.needed(names[folder])]


def _whole_copy(repository: Repository, is_release: bool) -> str | None:
    """The cached weights, if all else is beside them. Other tools cache only what they read."""
    listed = list(_RELEASE_FILES) if is_release else _listed(repository)
    weights = _weights(listed)
    settings = [path for path in listed if any(fnmatch.fnmatchcase(path, p) for p in _SETTINGS)]
    if weights and all(_cached(repository, name) for name in weights + settings):
        return _cached(repository, weights[0])
    return None


def _cached(repository: Repository, name: str) -> str | None:
    import huggingface_hub

    revision = repository.revision
    path = huggingface_hub.try_to_load_from_cache(repository.name, name, revision=revision)
    return path if isinstance(path, str) else None


def _listed(repository: Repository) -> list[str]:
    """All its files, from the list that `snapshot_download` caches before it fetches any."""
    import huggingface_hub

    try:
        files = huggingface_hub.get_cached_repo_tree(repository.name, revision=repository.revision)
    except huggingface_hub.errors.CachedRepoTreeNotFoundError:
        return []
    return [file.path for file in files]


def _refusal(repository: Repository, fault: Any) -> str | None:
    """What the Hub meant, if it answered at all."""
    from huggingface_hub import errors

    while fault and not isinstance(fault, errors.HfHubHTTPError):
        fault = fault.__cause__
    if fault is None:
        return None
    status = fault.response.status_code
    sign_in = "sign in with `hf auth login` or HF_TOKEN"
    if isinstance(fault, errors.GatedRepoError):
        return (
            f"{repository} is gated. Ask for access on its page at huggingface.co, and {sign_in}."
        )
    if isinstance(fault, errors.RevisionNotFoundError):
        return f"{repository.name} has no branch, tag or commit {repository.revision}. Check it."
    if isinstance(fault, errors.RepositoryNotFoundError) or status == 401:
        return (
            f"{repository} is no local path, and huggingface.co has no public model of that name. "
            f"Check the name; if the model is private, {sign_in}."
        )
    if isinstance(fault, errors.RemoteEntryNotFoundError):
        name = os.path.basename(fault.response.url.path).replace(ADAPTER_CONFIG, CONFIG)
        return (
            f"huggingface.co has no {name} for {repository}, which a model of transformers needs. "
            "For a model in another format, download it yourself and name its folder."
        )
    if status == 429:
        return (
            f"huggingface.co is limiting the rate of your requests, so {repository} was not "
            f"downloaded. Try again in a few minutes; the limit is higher if you {sign_in}."
        )
    remedy = "Try again later" if status >= 500 else "Check your token, and any proxy or mirror"
    return (
        f"huggingface.co answered {status} ({fault.response.reason_phrase}) for {repository}. "
        f"{remedy}; or fetch the model elsewhere and name its folder or zip."
    )


def _no_copy(repository: Repository, fault: Exception | None) -> str:
    listed = _listed(repository)
    if listed and not _weights(listed):
        others = [path for path in listed if re.fullmatch(_OTHER_WEIGHTS, path)]
        found = f"only {', '.join(others[:4])}" if others else "no weights"
        return (
            f"{repository} has {found}. From huggingface.co, bert-tf reads "
            f"{', '.join(stores.WEIGHT_FILES[::2])}, and their shards. Use another repository."
        )
    remedy = "fetch the model elsewhere and name its folder or zip."
    partial = next(filter(None, (_cached(repository, name) for name in stores.WEIGHT_FILES)), None)
    if partial and not listed:
        folder = os.path.dirname(partial)
        remedy = f"name {folder} to use that copy, which may lack files that change its answers."
    cause = type(fault.__cause__ or fault).__name__ if fault else "no connection"
    return (
        f"{repository} is not a local path, and could not be downloaded from huggingface.co "
        f"({cause}). Check the network, and that HF_HUB_OFFLINE is not set; or {remedy}"
    )
