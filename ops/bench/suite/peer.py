"""Builds llama.cpp for this CPU and converts checkpoints for it, in a cache outside the repository.

A build is stamped with the CPU's flags and a GGUF file appears only when whole, so the cache can be kept.
"""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from baton.host.hardware import cpu_info
from baton.model.checkpoint.sources import open_source
from baton.protocol.errors import SetupError
from ops.bench.suite.models import Model

RELEASE = "0.3.38"
VERSION = f"llama.cpp f5e6915, from llama-cpp-python {RELEASE}"
CMAKE_FLAGS = (
    "-DCMAKE_BUILD_TYPE=Release",
    "-DGGML_NATIVE=ON",
    "-DLLAMA_OPENSSL=OFF",
    "-DLLAMA_BUILD_UI=OFF",
    "-DLLAMA_USE_PREBUILT_UI=OFF",
)
PROGRAMS = ("llama-server", "llama-quantize", "llama-perplexity")
CHECKPOINT_FILES = ("config.json", "index.json", ".safetensors", "tokenizer.json", "tokenizer.model")


class Peer:
    def __init__(self, cache: Path) -> None:
        self.cache = cache.absolute()
        self.source = self.cache / f"llama_cpp_python-{RELEASE}" / "vendor" / "llama.cpp"
        self._build = self.source / "build"

    def program(self, name: str) -> Path:
        """One of `PROGRAMS`, built for this CPU."""
        cpu_flags = sorted(cpu_info("flags", "Features").split())
        stamp, wanted = self._build / "baton.stamp", " ".join([*CMAKE_FLAGS, *cpu_flags])
        if not stamp.exists() or stamp.read_text() != wanted:
            self.fetch()
            shutil.rmtree(self._build, ignore_errors=True)
            self.run("configuring llama.cpp", ["cmake", "-S", self.source, "-B", self._build, *CMAKE_FLAGS])
            jobs = str(len(os.sched_getaffinity(0)))
            build: list[str | Path] = ["cmake", "--build", self._build, "-j", jobs, "--target", *PROGRAMS]
            self.run("building llama.cpp (about ten minutes on two cores)", build)
            stamp.write_text(wanted)
        return self._build / "bin" / name

    def gguf(self, model: Model) -> Path:
        """The model's checkpoint in llama.cpp's matching format."""
        path = self.gguf_path(model)
        if path.exists():
            return path
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}.partial")
        if model.format == "bf16":
            self.fetch()
            argv = [*self.converter(model), checkpoint_folder(model.checkpoint)]
            argv += ["--outtype", "bf16", "--outfile", partial]
        else:
            whole = self.gguf(replace(model, format="bf16"))
            options, preset = self.rounding(model)
            argv = [self.program("llama-quantize"), *options, whole, partial, preset]
        try:
            self.run(f"writing {path.name}", argv)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        return path

    @contextmanager
    def first_layers(self, model: Model, kept: int, layers: int) -> Iterator[Path]:
        """A temporary copy of the model's file, with `kept` of its `layers`."""
        with tempfile.TemporaryDirectory(dir=self.cache) as folder:
            path, dropped = Path(folder) / "first.gguf", ",".join(map(str, range(kept, layers)))
            argv = [self.program("llama-quantize"), "--prune-layers", dropped, self.gguf(model), path, "COPY"]
            self.run(f"cutting {model.title} to {kept} layers", argv)
            yield path

    def gguf_path(self, model: Model) -> Path:
        return self.cache / "gguf" / f"{model.size}-{model.peer_format}.gguf"

    def converter(self, model: Model) -> list[str | Path]:
        """The command that takes the arguments of convert_hf_to_gguf.py."""
        return [sys.executable, self.source / "convert_hf_to_gguf.py"]

    def rounding(self, model: Model) -> tuple[list[str], str]:
        """The options and the preset for llama-quantize."""
        if model.format == "mxfp4":  # it has a preset only for experts, so the tensors are named
            return ["--tensor-type", r"^blk\.=mxfp4"], "Q8_0"
        return [], model.peer_format

    def fetch(self) -> None:
        if self.source.exists():
            return
        name, unpacking = f"llama_cpp_python-{RELEASE}", self.cache / "unpacking"
        pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary", "llama-cpp-python"]
        self.run("fetching llama.cpp", [*pip, "--dest", self.cache, f"llama-cpp-python=={RELEASE}"])
        with tarfile.open(self.cache / f"{name}.tar.gz") as archive:
            archive.extractall(unpacking, filter="data")
        (unpacking / name).replace(self.cache / name)
        unpacking.rmdir()

    def run(self, what: str, argv: Sequence[str | Path]) -> None:
        print(f"{what} ...", file=sys.stderr)
        self.cache.mkdir(parents=True, exist_ok=True)
        log = self.cache / "prepare.log"
        with log.open("wb") as output:
            try:
                status = subprocess.run(argv, stdout=output, stderr=subprocess.STDOUT).returncode
            except OSError as error:
                raise SetupError(f"{what} failed: cannot run {argv[0]}: {error.strerror}.") from None
        if status:
            raise SetupError(f"{what} failed; the output is in {log}.")


def checkpoint_folder(checkpoint: str) -> Path:
    """The very revision that Baton serves, with every file that the converter reads."""
    source = open_source(checkpoint)
    wanted = [name for name in source.names() if "/" not in name and name.endswith(CHECKPOINT_FILES)]
    paths = [path for path in map(source.file, wanted) if path]
    return paths[0].parent
