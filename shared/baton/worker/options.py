"""The settings that several services share. Each service declares the rest in its own `options.py`.

A field `kv_memory` is the flag `--kv-memory`, the variable `BATON_KV_MEMORY` and a key of the configuration
file. Its description is the flag's help, its title names the value there, and `repr=False` marks a secret.
Every command imports these classes, and so do the pure cores, so they stay light and free of I/O.
"""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ByteSize, ConfigDict, Field, FilePath

from baton.model.quants import KvQuant, Quant
from baton.model.sparse import check_budget
from baton.protocol.leases import LEASE_SECONDS

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_PIPELINE = "main"

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,64}$")]
Size = Annotated[ByteSize, Field(gt=0, lt=2**50), AfterValidator(int)]
ContextLimit = Annotated[int, Field(ge=2, lt=2**31)]
Threads = Annotated[int, Field(ge=1, le=1024)]
SparseBudget = Annotated[int, AfterValidator(check_budget)]
Revision = Annotated[
    Annotated[str, Field(min_length=1)] | None,
    Field(title="REV", description="a hub model's branch, tag or commit (default: the cached main)"),
]
Mmproj = Annotated[
    FilePath | None,
    Field(title="FILE", description="a GGUF model's image tower (default: the mmproj file beside it)"),
]
KernelSet = Annotated[
    Literal["scalar", "avx2", "avx2-vnni", "avx512", "avx512-vnni", "neon", "neon-dot"] | None,
    Field(description="the kernel set (default: the fastest that this CPU runs)"),
]


class Options(BaseModel):
    # A process uses one or two of these classes, so each is compiled only when it is first used.
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True, defer_build=True)


class NamespaceOptions(Options):
    namespace: Name = Field(
        "baton",
        description="the prefix of this deployment's keys (default: baton; for `serve`, a random one)",
    )


class ModelOptions(Options):
    model: str = Field(
        DEFAULT_MODEL,
        min_length=1,
        description="a hub name, a folder, a GGUF file or owner/model:Q4_K_M; `gateway` needs none",
    )
    revision: Revision = None
    mmproj: Mmproj = None
    quant: Quant = Field("none", description="how the weights are rounded")
    max_context: ContextLimit | None = Field(
        None, description="a context limit in tokens, lower than the model's"
    )


class ServiceOptions(ModelOptions, NamespaceOptions):
    """What all four services take."""


class PipelineOptions(ServiceOptions):
    """What the batcher, the stages and the sampler take."""

    pipeline: Name = Field(DEFAULT_PIPELINE, description="the pool of workers and batchers that this joins")
    lease_seconds: float = Field(
        LEASE_SECONDS, ge=1.2, le=3600, description="the silence after which this service counts as lost"
    )


class SpeculationOptions(PipelineOptions):
    """What the batcher and the sampler take."""

    speculate: Literal["on", "off"] = Field("on", description="check drafts of the next tokens; same output")


class WorkerOptions(PipelineOptions):
    """What the stages and the sampler take."""

    threads: Threads | None = Field(
        None, description="compute threads a worker (default: from the usable cores)"
    )
    memory: Size | None = Field(
        None, description="the memory a worker may use, such as 8GiB (default: what is free)"
    )
    backend: Literal["native", "torch"] = Field("native", description="Baton's CPU kernels, or PyTorch")
    device: str = Field(
        "cpu",
        pattern=r"^[^,\s]+(,\s*[^,\s]+)*$",
        description="a torch device; for `serve` also one a stage, such as cuda:0,cuda:1",
    )
    isa: KernelSet = None
    packed_cache: Literal["on", "all", "off"] = Field(
        "on",
        description="keep repacked GGUF and rounded weights under BATON_CACHE, which takes about their size "
        "again on disk (IQ1 to IQ3 types take 4 bytes a weight); all keeps unquantised weights too; "
        "off packs them into memory at every start (default: on; all for a model loaded on demand)",
    )
    kv_quant: KvQuant = Field(
        "none", description="round the KV cache, to about half its size; changes the output"
    )
    sparse_attention: SparseBudget = Field(
        0,
        title="TOKENS",
        description="attend to only this many tokens of a long context; changes the output (default: all)",
    )

    @property
    def devices(self) -> list[str]:
        return [device.strip() for device in self.device.split(",")]
