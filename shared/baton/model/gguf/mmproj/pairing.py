"""Which mmproj file is a model's own.

Towers of one size fit each other's models, so a wrong file gives wrong replies and no error. In a repository
the publisher has put the files together, and their names decide. A user's folder may hold anything, so there
a file is taken only where its name, or the name in its header, shows that it is the model's.
"""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import PurePosixPath

from baton.model.gguf.names import LABEL, MMPROJ, gguf_names, label_of, models_among, stem_of

# After the model's own. The first keeps the bits that towers are trained in; a file with no label is F16.
PRECISIONS = ("BF16", "F16", "FP16", None, "F32", "FP32", "Q8_0")
# Words that tell no model from another.
IDLE_WORDS = frozenset({"mmproj", "model", "gguf", "hf", "i1", "imat", "imatrix", "projector"})

Words = tuple[str, ...]
# The names in a file's header: first its own, then those of the models that it was made from.
HeaderNames = Callable[[str], Sequence[str]]


def is_mmproj(name: str) -> bool:
    return bool(MMPROJ.search(PurePosixPath(name).name))


def published_mmprojs(names: Collection[str], first: str) -> list[str]:
    """Of the model whose first file is `first`, among a repository's files. The best is first."""
    own, files = _file_words(first), _near(names, first)
    kinds = {_file_words(each) for each in files}
    if not (fitting := [each for each in kinds if _within(each, own)]) and len(kinds) == 1:
        fitting = [*kinds] * _is_alone(names, first)
    longest = max(sorted(fitting), key=len, default=None)
    return _best_first((each for each in files if _file_words(each) == longest), first)


def own_mmprojs(names: Collection[str], first: str, header_names: HeaderNames) -> list[str]:
    """As `published_mmprojs`, in a user's folder. Headers are read only where names leave a doubt."""
    own, files = _file_words(first), _near(names, first)
    if named := [each for each in files if own and _file_words(each) == own]:
        return _best_first(named, first)
    if not (files := unclaimed_mmprojs(names, first)):
        return []

    def title(name: str) -> Words:
        return _words(next(iter(header_names(name)), ""))

    known, rivals = [own, *map(_words, header_names(first))], _rivals(names, first)
    titles, mine = {each: title(each) for each in files}, title(first)
    alike = [each for each in files if mine and titles[each] == mine]
    # A converter names a model after its folder, which may be `merged` for any number of them.
    if alike and (_within(mine, own) or mine not in map(title, rivals)):
        return _best_first(alike, first)

    def agrees(name: str) -> bool:
        return all(any(_within(said, each) for each in known) for said in (_file_words(name), titles[name]))

    files = [] if rivals else list(filter(agrees, files))
    return (
        _best_first(files, first) if len({(_file_words(each), titles[each]) for each in files}) == 1 else []
    )


def unclaimed_mmprojs(names: Collection[str], first: str) -> list[str]:
    """Those near a model that are not named after another."""
    taken = {_file_words(each) for each in _rivals(names, first)} - {()}
    return [each for each in _near(names, first) if _file_words(each) not in taken]


def _near(names: Collection[str], first: str) -> list[str]:
    """In the model's folder or, if that has none, in any that is above it or holds no model."""
    home = PurePosixPath(first).parent
    files = {name: PurePosixPath(name).parent for name in gguf_names(names) if is_mmproj(name)}
    others = {PurePosixPath(each).parent for each in models_among(names)} - set(home.parents)
    beside = [name for name, folder in files.items() if folder == home]
    return beside or [name for name, folder in files.items() if folder not in others]


def _rivals(names: Collection[str], first: str) -> list[str]:
    """The models that are not this one in another precision."""
    return [each for each in models_among(names) if _file_words(each) != _file_words(first)]


def _is_alone(names: Collection[str], first: str) -> bool:
    home = PurePosixPath(first).parent
    return all(PurePosixPath(each).parent != home for each in _rivals(names, first))


def _best_first(files: Iterable[str], first: str) -> list[str]:
    order = [label_of(first) or "", *PRECISIONS]
    return sorted(files, key=lambda name: ([*order, label_of(name)].index(label_of(name)), len(name), name))


def _file_words(name: str) -> Words:
    return _words(stem_of(PurePosixPath(name).name))


def _words(text: str) -> Words:
    words = re.findall(r"[^\W_]+", LABEL.sub(" ", text).casefold())
    return tuple(word for word in words if word not in IDLE_WORDS)


def _within(part: Words, whole: Words) -> bool:
    return any(whole[start : start + len(part)] == part for start in range(len(whole) + 1))
