"""Which mmproj file is a model's own, among files that are named as their publishers name them."""

import pytest

from baton.model.gguf.mmproj.pairing import own_mmprojs, published_mmprojs

QWEN, NEWER = "Qwen3.5-27B-Q4_K_M.gguf", "Qwen3.6-27B-Q4_K_M.gguf"
BARE = "mmproj-F32.gguf mmproj-F16.gguf mmproj-BF16.gguf"


@pytest.mark.parametrize(
    ("model", "others", "taken"),
    [
        (QWEN, f"{BARE} Qwen3.5-27B-UD-Q4_K_XL.gguf", "mmproj-BF16.gguf"),
        ("BF16/Q-BF16-00001-of-00002.gguf", f"{BARE} Q-Q8_0.gguf", "mmproj-BF16.gguf"),
        ("S-Q8_0.gguf", "mmproj-S-f16.gguf mmproj-S-Q8_0.gguf", "mmproj-S-Q8_0.gguf"),
        ("S-Q4_0.gguf", "mmproj-S-f16.gguf mmproj-S-Q8_0.gguf", "mmproj-S-f16.gguf"),
        ("Q-9B.i1-Q4_K_M.gguf", "Q-9B.mmproj-Q8_0.gguf", "Q-9B.mmproj-Q8_0.gguf"),
        ("g-4-31B_q4_0-it.gguf", "g-4-31B-it-mmproj.gguf", "g-4-31B-it-mmproj.gguf"),
        ("Tuned-Q4_K_M.gguf", "Tuned-Q8_0.gguf mmproj-Base-F16.gguf", "mmproj-Base-F16.gguf"),
        ("A-MTP-Q4_0.gguf", "A-Q4_0.gguf mmproj-A-F16.gguf mmproj-B-F16.gguf", "mmproj-A-F16.gguf"),
        ("A-Base-Q4_0.gguf", "mmproj-A-BF16.gguf mmproj-A-Base-F16.gguf", "mmproj-A-Base-F16.gguf"),
        ("b/B-Q4_0.gguf", "a/A-Q4_0.gguf a/mmproj-BF16.gguf b/mmproj-F16.gguf", "b/mmproj-F16.gguf"),
        ("A-Q4_0.gguf", "mmproj/mmproj-F16.gguf", "mmproj/mmproj-F16.gguf"),
        ("b/B-Q4_0.gguf", "a/A-Q4_0.gguf a/mmproj-F16.gguf", None),
        ("B-Q4_0.gguf", "A-Q4_0.gguf mmproj-A-F16.gguf", None),
        ("C-Q4_0.gguf", "mmproj-A-F16.gguf mmproj-B-F16.gguf", None),
        (QWEN, "._mmproj-F16.gguf ../mmproj-F16.gguf mmproj-F16.gguf.part", None),
    ],
)
def test_in_a_repository_the_names_decide(model, others, taken):
    assert published_mmprojs([model, *others.split()], model)[:1] == [taken] * bool(taken)


@pytest.mark.parametrize(
    ("files", "taken"),
    [
        # The first is the model. Each has the names in its header, with commas between them.
        ({QWEN: "", NEWER: "", "mmproj-Qwen3.6-27B-BF16.gguf": "", "mmproj-qwen3_5-27b-f16.gguf": ""}, 3),
        (
            {
                QWEN: "Qwen3.5 27B",
                NEWER: "",
                "mmproj-F16.gguf": "Qwen3.6-27B",
                "mmproj-F16 (1).gguf": "Qwen3.5-27B",
            },
            3,
        ),
        ({"a.gguf": "Qwen3.5-27B", "b.gguf": "Gemma 4", "mmproj.gguf": "Qwen3.5-27B"}, 2),
        ({"a.gguf": "Qwen3.5-27B", "mmproj.gguf": ""}, 1),
        ({"Tuned-Qwen3.5-27B-Q4_0.gguf": "Tuned", "mmproj-F16.gguf": "Qwen3.5-27B"}, 1),
        ({"a.gguf": "Tuned,Qwen3.5 27B", "mmproj-Qwen3.5-27B-F16.gguf": "Qwen3.5-27B"}, 1),
        ({NEWER: "Qwen3.6-27B", "mmproj-F16.gguf": "Qwen3.5-27B"}, None),
        ({NEWER: "", "mmproj-Qwen3.5-27B-F16.gguf": ""}, None),
        ({QWEN: "", NEWER: "", "mmproj-F16.gguf": ""}, None),
        ({"Qwen3.5-27B-Base-Q4_0.gguf": "", QWEN: "", "mmproj-Qwen3.5-27B-F16.gguf": ""}, None),
        ({"a.gguf": "Merged", "b.gguf": "Merged", "mmproj-F16.gguf": "Merged"}, None),
        ({"a.gguf": "", "mmproj-F16.gguf": "", "mmproj-F16 (1).gguf": "B"}, 1),
    ],
)
def test_in_a_users_folder_a_file_is_taken_only_if_a_name_shows_that_it_is_the_models(files, taken):
    names = list(files)
    found = own_mmprojs(names, names[0], lambda name: files[name].split(","))
    assert found[:1] == ([] if taken is None else [names[taken]])
