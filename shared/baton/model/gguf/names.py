"""What the names of GGUF files say: which are models, which are parts of one, and which one a tag means.

A *tag* follows the colon of `owner/model:Q4_K_M`. A file's *label* is the last quantisation in its name.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import PurePosixPath

from baton.model.errors import ModelError

DEFAULT_TAG = "Q4_K_M"
MOST_LISTED = 40
PART = re.compile(r"(?P<stem>.*)-(?P<number>\d{5})-of-(?P<count>\d{5})(?P<suffix>\.gguf)", re.I | re.S)
LABEL = re.compile(
    r"(?<![a-z0-9])(UD-)?([IT]?Q\d(_(\d|K|X{0,2}[SML]|NL))*|BF16|FP?(16|32)|(MX|NV)FP4(_MOE)?)(?![a-z0-9])",
    re.I | re.A,
)
# Image towers and prediction heads, which are published beside a model with labels like its own.
MMPROJ = re.compile("mmproj", re.I)
COMPANION = re.compile(f"{MMPROJ.pattern}|^mtp-", re.I)


class GgufChoiceError(ModelError):
    """A name means none of the GGUF models in a folder or repository, or several."""


def gguf_names(names: Iterable[str]) -> list[str]:
    """Without hidden files, such as the `._` ones that macOS leaves, or paths that lead out of the folder."""
    found = (name for name in names if name.lower().endswith(".gguf"))
    return sorted(name for name in found if all(part[:1] not in ("", ".") for part in name.split("/")))


def is_gguf_model(names: Collection[str]) -> bool:
    """Whether a folder or repository with these files is served from GGUF when no tag asks for that."""
    has_config = "config.json" in names or "adapter_config.json" in names
    has_weights = any(name.endswith(".safetensors") and "/" not in name for name in names)
    return not (has_config and has_weights) and bool(gguf_names(names))


def part_names(name: str) -> list[str]:
    """All the files of the split set that a file belongs to by its name, or it alone."""
    if not (part := PART.fullmatch(name)) or not 1 <= int(part["number"]) <= int(part["count"]):
        return [name]
    numbers = range(1, int(part["count"]) + 1)
    return [f"{part['stem']}-{number:05}-of-{part['count']}{part['suffix']}" for number in numbers]


def models_among(names: Iterable[str]) -> list[str]:
    """The first file of each model, even where that part is missing."""
    files = (name for name in gguf_names(names) if not _is_companion(name))
    return sorted({_first_part(name) for name in files})


def choose(names: Collection[str], tag: str | None, where: str) -> str:
    """The file that a tag means. With no tag it is the only model, or the Q4_K_M one."""
    models = models_among(names)
    if tag is None and len(models) == 1:
        return models[0]
    named = _named(gguf_names(names), tag) if tag else []
    found = named or _tagged(models, tag or DEFAULT_TAG)
    if len(found) == 1:
        return found[0]
    if not models:
        others = gguf_names(names)
        if not others:
            raise GgufChoiceError(f"{where} has no GGUF files, so :{tag} chooses nothing. Drop it.")
        raise GgufChoiceError(f"{where} has no GGUF model, only files that go with one: {listed(others)}.")
    if found:
        problem, choices = f"has several GGUF models that match {tag or DEFAULT_TAG}", found
    elif tag:
        problem, choices = f"has no GGUF model that matches {tag}", tags_of(models)
    else:
        problem, choices = f"has several GGUF models, and none is {DEFAULT_TAG}", tags_of(models)
    raise GgufChoiceError(
        f"{where} {problem}. Name one, as in {where}:{choices[0]}. It has {listed(choices)}."
    )


def tags_of(models: Sequence[str]) -> list[str]:
    """For each, its label if that chooses it, and else its name."""
    labels = [label_of(name) for name in models]
    return [
        label if label and labels.count(label) == 1 else name
        for name, label in zip(models, labels, strict=True)
    ]


def _named(files: Sequence[str], tag: str) -> list[str]:
    if tag in files:
        return [tag]
    return [name for name in files if f"/{name}".casefold().endswith(f"/{tag}".casefold())]


def _tagged(models: Sequence[str], tag: str) -> list[str]:
    if LABEL.fullmatch(tag):
        wanted = (tag.upper(), f"UD-{tag.upper()}")
        exact, dynamic = ([name for name in models if label_of(name) == label] for label in wanted)
        found = exact or dynamic
    else:
        words = re.compile(rf"(?<![a-z0-9]){re.escape(tag)}(?!\w)", re.I)
        found = [name for name in models if words.search(stem_of(name))]
    # Model-Q4_K_M.gguf can have no other tag, while Model-Q4_K_M-imat.gguf has Q4_K_M-imat.
    stems = {name: stem_of(name).casefold() for name in found}
    plain = [name for name in found if all(other.startswith(stems[name]) for other in stems.values())]
    return plain or found


def _first_part(name: str) -> str:
    part = PART.fullmatch(name)
    return f"{part['stem']}-00001-of-{part['count']}{part['suffix']}" if part else name


def stem_of(name: str) -> str:
    return part["stem"] if (part := PART.fullmatch(name)) else re.sub(r"(?i)\.gguf\Z", "", name)


def label_of(name: str) -> str | None:
    labels = [found[0].upper() for found in LABEL.finditer(stem_of(name))]
    return labels[-1] if labels else None


def _is_companion(name: str) -> bool:
    file = PurePosixPath(name).name
    # A model that was rounded with an importance matrix may say so, but it also has a label.
    return bool(COMPANION.search(file)) or ("imatrix" in file.lower() and not label_of(name))


def listed(choices: Sequence[str]) -> str:
    rest = len(choices) - MOST_LISTED
    return ", ".join(choices[:MOST_LISTED]) + (f" and {rest:,} more" if rest > 0 else "")
