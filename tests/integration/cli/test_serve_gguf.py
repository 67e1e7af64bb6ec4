"""`baton serve` and `baton verify`, given GGUF models by their names."""

import base64
import io
import json

import numpy as np
from PIL import Image

from baton.cli import main
from baton.gateway.run.embedding_vectors import normalised
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.tokenizer.reader import read_tokenizer
from tests.support.embedders import embed_directly
from tests.support.gguf.embedders import embedder_gguf
from tests.support.gguf.tiny import tiny_gguf
from tests.support.gguf.towers import convert_text, convert_tower, published_original
from tests.support.gguf.writer import split_gguf
from tests.support.servers import Server, serve
from tests.support.stores import ollama_model, store_variables


def test_a_tagged_folder_with_a_draft_and_a_split_set_are_served_and_verified(tmp_path, monkeypatch):
    whole = tiny_gguf(tmp_path / "all/m-Q8_0.gguf", types="Q8_0", num_hidden_layers=2)
    draft = tiny_gguf(tmp_path / "all/m-F16.gguf", types="F16", num_hidden_layers=1)
    names = [f"{whole.parent}:Q8_0", str(split_gguf(whole, tmp_path / "parts/m.gguf", 2))]
    asked = {"prompt": "one two", "max_tokens": 8, "ignore_eos": True, "seed": 1, "receipt": True}
    with Server(*names, "--draft", draft, "--bus", "memory", "--threads", 1) as server:
        server.wait_ready()
        assert [card["id"] for card in server.request("/v1/models")[1]["data"]] == names
        assert server.request(f"/v1/models/{names[0]}")[1]["id"] == names[0]
        replies = [server.request("/v1/completions", asked | {"model": name})[1] for name in names]
    assert replies[0]["choices"] == replies[1]["choices"]

    monkeypatch.setattr(main, "configure_logs", lambda settings: None)
    for reply in replies:
        saved = tmp_path / "saved.json"
        saved.write_text(json.dumps({"request": asked, "response": reply}))
        assert main.run(["verify", str(saved)]) == 0


def test_a_named_mmproj_and_ollamas_projector_read_an_image_alike(tmp_path, monkeypatch):
    original = published_original(tmp_path / "original", "smolvlm")
    model, mmproj = convert_text(original, tmp_path / "m.gguf"), convert_tower(original, tmp_path / "tower")
    template = "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}"
    template += "<|im_start|>assistant\n"
    ollama_model(tmp_path / "ollama", "seeing", model, projector=mmproj, template=template)
    Image.linear_gradient("L").save(png := io.BytesIO(), "PNG")
    url = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "What?"}]
    asked = {"messages": [{"role": "user", "content": content}], "max_tokens": 8, "temperature": 0}
    asked |= {"ignore_eos": True, "receipt": True}
    flags = "--on-demand", "--bus", "memory", "--threads", 1
    with Server(model, *flags, env=store_variables(tmp_path) | {"BATON_MMPROJ": str(mmproj)}) as server:
        server.wait_ready()
        assert "vision" in server.request("/api/show", {"model": "seeing"})[1]["capabilities"]
        named, stored = (
            server.request("/v1/chat/completions", asked | {"model": name})[1]
            for name in (str(model), "seeing")
        )
    assert (named["choices"], named["usage"]) == (stored["choices"], stored["usage"])
    assert named["usage"]["prompt_tokens"] > 10 * 9  # tiles, and the tokens of each

    monkeypatch.setattr(main, "configure_logs", lambda settings: None)
    (saved := tmp_path / "saved.json").write_text(json.dumps({"request": asked, "response": named}))
    assert [main.run(["verify", str(saved), *more]) for more in (["--mmproj", str(mmproj)], [])] == [0, 2]


def test_an_encoder_in_ollamas_store_embeds_as_its_plain_run_does(tmp_path):
    path, texts = embedder_gguf(tmp_path / "m.gguf", "nomic", "Q8_0"), ["The one.", "a note, " * 20]
    ollama_model(tmp_path / "ollama", "nomic", path, params={"num_ctx": 16})
    flags = "--stages", 2, "--bus", "memory", "--threads", 1
    with serve("nomic", *flags, env=store_variables(tmp_path)) as server:
        reply = server.request("/api/embed", {"model": "nomic", "input": texts})[1]
    short, long = (read_tokenizer(open_checkpoint(path), 320).encode(each, True) for each in texts)
    plain = embed_directly(path, [short, [*long[:15], long[-1]]], threads=1)
    assert np.array_equal(np.float32(reply["embeddings"]), normalised(plain))
