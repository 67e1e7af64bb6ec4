"""Naming a GGUF model on this machine, split sets, and files that are no model."""

import contextlib
import os
import random
import shutil
import time
import tracemalloc

import numpy as np
import pytest

from baton.model.checkpoint.gguf.files import find_gguf
from baton.model.checkpoint.pinned import FileStamp
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.errors import ModelChanged, ModelError
from baton.model.gguf.names import choose, models_among, tags_of
from tests.support.gguf.tiny import tiny_gguf
from tests.support.gguf.writer import read_gguf, split_gguf, write_gguf
from tests.support.tiny import tiny_checkpoint

PUBLISHED = [
    "M-BF16.gguf",
    "M-IQ4_XS.gguf",
    "M-Q2_K.gguf",
    "M-Q2_K_L.gguf",
    "M-Q4_0.gguf",
    "M-Q4_0_4_8.gguf",
    "M-Q4_K_M.gguf",
    "M-Q4_K_M-imatrix.gguf",
    "M-UD-Q2_K_XL.gguf",
    "M-UD-Q6_K.gguf",
    "M-Q6_K.gguf",
    "M-F32-Q5_0.gguf",
    "m.q8_0.gguf",
    "m_q5_1.GGUF",
    "Q5_K_M/M-Q5_K_M-00001-of-00002.gguf",
    "Q5_K_M/M-Q5_K_M-00002-of-00002.gguf",
    "Q3_K_S/model.gguf",
    "mmproj-F16.gguf",
    "M.mmproj-Q8_0.gguf",
    "imatrix_unsloth.gguf",
    "._M-Q4_K_M.gguf",
    "../M-Q4_1.gguf",
    "/M-Q4_1.gguf",
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_gguf(tmp_path_factory.mktemp("gguf") / "tiny.gguf", types="Q8_0", num_hidden_layers=2)


@pytest.mark.parametrize(
    ("tag", "expected"),
    [
        (None, "M-Q4_K_M.gguf"),
        ("q4_k_m", "M-Q4_K_M.gguf"),
        ("Q4_K_M-imatrix", "M-Q4_K_M-imatrix.gguf"),
        ("Q2_K", "M-Q2_K.gguf"),
        ("Q4_0", "M-Q4_0.gguf"),
        ("Q2_K_XL", "M-UD-Q2_K_XL.gguf"),
        ("UD-Q6_K", "M-UD-Q6_K.gguf"),
        ("Q6_K", "M-Q6_K.gguf"),
        ("Q8_0", "m.q8_0.gguf"),
        ("Q5_1", "m_q5_1.GGUF"),
        ("Q5_K_M", "Q5_K_M/M-Q5_K_M-00001-of-00002.gguf"),
        ("Q3_K_S", "Q3_K_S/model.gguf"),
        ("m-iq4_xs.gguf", "M-IQ4_XS.gguf"),
        ("M-Q5_K_M-00001-of-00002.gguf", "Q5_K_M/M-Q5_K_M-00001-of-00002.gguf"),
    ],
)
def test_a_tag_chooses_its_file(tag, expected):
    assert choose(PUBLISHED, tag, "o/m") == expected


@pytest.mark.parametrize("tag", ["Q4_K", "F16", "F32", "Q4_XS", "Q4_1", "../M-Q4_1.gguf", "(", "latest"])
def test_a_tag_does_not_choose_a_file_that_only_resembles_it(tag):
    with pytest.raises(ModelError, match=r"no GGUF model that matches.* It has BF16, Q5_0, IQ4_XS"):
        choose(PUBLISHED, tag, "o/m")


def test_each_choice_that_is_listed_chooses_its_model():
    models = models_among(PUBLISHED)
    assert len(models) == 16
    assert [choose(PUBLISHED, tag, "o/m") for tag in tags_of(models)] == models


def test_two_models_with_one_label_are_listed_by_name():
    with pytest.raises(ModelError, match=r"several.*It has a-Q4_K_M.gguf, b-Q4_K_M.gguf"):
        choose(["a-Q4_K_M.gguf", "b-Q4_K_M.gguf", "a-Q8_0.gguf"], None, "o/m")


def test_a_file_a_blob_and_a_folder_are_the_same_model(model, tmp_path):
    folder = tmp_path / "a: b"
    folder.mkdir()
    for name in ("m-Q8_0.gguf", "sha256-ab12"):
        shutil.copy(model, folder / name)
    for name in ("mmproj-m-Q8_0.gguf", "._m-Q8_0.gguf", "config.json"):
        (folder / name).write_text("{}")
    names = [folder / "m-Q8_0.gguf", folder / "sha256-ab12", folder, f"{folder}:q8_0"]
    assert {open_checkpoint(name).fingerprint for name in names} == {open_checkpoint(model).fingerprint}


def test_a_folder_with_safetensors_is_served_from_them_unless_it_has_a_tag(model, tmp_path):
    before = open_checkpoint(tiny_checkpoint(tmp_path, num_hidden_layers=1)).fingerprint
    shutil.copy(model, tmp_path / "m-Q8_0.gguf")
    assert open_checkpoint(tmp_path).fingerprint == before
    assert open_checkpoint(f"{tmp_path}:Q8_0").fingerprint == open_checkpoint(model).fingerprint


def test_a_name_that_leads_nowhere_is_explained(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("empty", "tower"):
        os.mkdir(folder)
    (tmp_path / "tower/mmproj-F16.gguf").touch()
    for name, revision, complaint in [
        ("gone.gguf", None, "There is no file gone.gguf"),
        ("empty/gone.gguf", None, "There is no file"),
        ("llama3:8b", None, "nor a hub name such as owner/model or owner/model:Q4_K_M"),
        ("empty:Q8_0", None, "has no GGUF files"),
        ("tower", None, "only files that go with one: mmproj-F16.gguf"),
        (model, "v2", "--revision v2 is for a hub model"),
    ]:
        with pytest.raises(ModelError, match=complaint):
            open_checkpoint(name, revision)


def test_a_split_set_has_the_tensors_of_the_whole_file(model, tmp_path):
    first = split_gguf(model, tmp_path / "Q8_0/m.gguf", 3)
    whole = find_gguf(str(model))
    for name in (first, first.parent, tmp_path):
        parts = find_gguf(str(name))
        assert len(set(parts.digests())) == 3 and parts.tensors.keys() == whole.tensors.keys()
    assert all(np.array_equal(parts.tensor(name).read(), whole.tensor(name).read()) for name in whole.tensors)


def test_a_set_that_is_not_whole_is_explained(model, tmp_path):
    def refused(name, complaint):
        with pytest.raises(ModelError, match=complaint):
            open_checkpoint(name)

    split_gguf(model, tmp_path / "m.gguf", 3)
    first, second, third = sorted(tmp_path.iterdir())
    refused(second, "part 2 of 3. Name the first part, m-00001-of-00003.gguf")
    refused(shutil.copy(second, tmp_path / "later"), "part 2 of 3")
    refused(shutil.copy(first, tmp_path / "renamed"), "first of 3 parts, which are found by their names")
    shutil.copy(second, third)
    refused(first, "not of one set: m-00003-of-00003.gguf says that it is part 2 of 3")
    other = split_gguf(tiny_gguf(tmp_path / "other", num_hidden_layers=1), tmp_path / "others/m.gguf", 3)
    shutil.copy(other.with_name(third.name), third)
    refused(first, "not of one set: .* count the set's tensors differently")
    third.unlink()
    refused(first, "m-00003-of-00003.gguf is missing")
    first.unlink()
    refused(tmp_path, "m-00001-of-00003.gguf is missing")


@pytest.mark.parametrize(
    ("metadata", "complaint"),
    [
        ({"general.architecture": "clip"}, "an mmproj file"),
        ({"general.type": "adapter"}, "a LoRA adapter in GGUF"),
        ({"general.type": "imatrix"}, "an importance matrix"),
        ({"tokenizer.ggml.tokens": ["a"]}, "only a vocabulary"),
        ({"split.count": "2"}, "split.count is not a count"),
    ],
)
def test_a_file_that_is_no_model_is_named(tmp_path, metadata, complaint):
    with pytest.raises(ModelError, match=complaint):
        open_checkpoint(write_gguf(tmp_path / "m.gguf", {"general.architecture": "llama"} | metadata, {}))


def test_a_type_that_cannot_be_decoded_is_named(tmp_path):
    tensors = {"a": ("Q8_K", np.zeros((1, 292), np.uint8))}
    files = find_gguf(str(write_gguf(tmp_path / "m.gguf", {"general.architecture": "llama"}, tensors)))
    with pytest.raises(ModelError, match="a is stored as Q8_K"):
        files.tensor("a")


def test_a_layer_is_read_without_the_bytes_of_any_other(model, tmp_path):
    def values(path):
        return [each.read() for block in open_checkpoint(path).layer(1) for each in block.tensors.values()]

    metadata, tensors = read_gguf(model)
    for name, (_, data) in tensors.items():
        if not name.startswith("blk.1."):
            data[...] = 0xFF  # NaN, which a read refuses
    assert all(map(np.array_equal, values(write_gguf(tmp_path / "m.gguf", metadata, tensors)), values(model)))


def test_a_part_that_changes_is_not_read(model, tmp_path):
    files = find_gguf(str(split_gguf(model, tmp_path / "m.gguf", 2)))
    files.digests()
    last = max(tmp_path.iterdir())
    last.touch()
    files.check_unchanged()
    last.write_bytes(last.read_bytes()[:-1] + b"\x55")
    for call in (files.check_unchanged, lambda: files.tensor(list(files.tensors)[-1]).read()):
        with pytest.raises(ModelChanged):
            call()


def mutated(data, spots, rng):
    """Small changes pass more of the checks, and the numbers at the edges of their types test the limits."""
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 5])):
        at, width = rng.choice(spots), rng.choice([1, 4, 8])
        number = rng.choice([0, 1, 2, rng.randrange(256), 2 ** rng.randrange(64), 2**31 - 1, 2**64 - 1])
        change = rng.choice([number, number, data[at] + 1, data[at] ^ 1 << rng.randrange(8)])
        data[at : at + width] = (change % 256**width).to_bytes(width, "little")
    return data[: rng.randrange(len(data))] if rng.random() < 0.03 else data


def fields_of(path):
    """Where the header's types, counts, values, shapes and offsets begin, and some bytes between."""
    data, files = path.read_bytes(), find_gguf(str(path))
    spots = [4, 8, 16]
    for name in [*files.metadata, *files.tensors]:
        end = data.index(len(name).to_bytes(8, "little") + name.encode()) + 8 + len(name)
        spots += [end + 4] * (12 if name in files.metadata else 1) + [
            end - 1,
            end,
            end + 8,
            end + 12,
            end + 20,
        ]
    return spots + list(range(0, min(each.offset for each in files.tensors.values()), 97))


def use(path):
    checkpoint = open_checkpoint(path)
    checkpoint.weight_bytes()
    assert checkpoint.text_digest
    for index in range(len(checkpoint.spec.layers)):
        for block in checkpoint.layer(index):
            for tensor in block.tensors.values():
                tensor.read()
    for tensor in (checkpoint.embedding(), checkpoint.final_norm(), checkpoint.head()):
        tensor.read()


@pytest.mark.parametrize("family", ["llama", "qwen3_moe"])
def test_a_mutated_file_opens_or_is_refused_quickly_and_in_little_memory(family, tmp_path, monkeypatch):
    monkeypatch.setattr(FileStamp, "settled", FileStamp.of)  # which would wait for each new file
    path = tiny_gguf(tmp_path / "m.gguf", family, types="Q8_0", num_hidden_layers=1)
    data, spots, opened, seeds = path.read_bytes(), fields_of(path), 0, range(120)
    use(path)
    tracemalloc.start()
    try:
        for seed in seeds:
            path.write_bytes(mutated(data, spots, random.Random(seed)))
            start = time.process_time()
            with contextlib.suppress(ModelError):
                use(path)
                opened += 1
            assert time.process_time() - start < 2, seed
            assert tracemalloc.get_traced_memory()[1] < 64 << 20, seed
    finally:
        tracemalloc.stop()
    assert 0 < opened < len(seeds) / 2
