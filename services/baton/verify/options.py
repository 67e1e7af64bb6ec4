"""What a user may insist on, or must tell, when a reply is checked. Each field is a flag."""

from pydantic import Field, FilePath

from baton.gateway.options import Defaults, ImageHosts, ImageTokens
from baton.model.quants import KvQuant, Quant
from baton.worker.options import ContextLimit, KernelSet, Options, SparseBudget, Threads


class VerifyOptions(Options):
    quant: Quant | None = Field(None, description="the precision to insist on (default: the receipt's)")
    kv_quant: KvQuant | None = Field(None, description="the KV cache to insist on (default: the receipt's)")
    sparse_attention: SparseBudget | None = Field(
        None, title="TOKENS", description="the budget to insist on; 0 is dense (default: the receipt's)"
    )
    max_context: ContextLimit | None = Field(
        None, description="the server's context limit, where a reply was cut short by it"
    )
    max_image_tokens: ImageTokens | None = Field(
        None, title="N", description="the server's limit on an image's tokens, if it has one"
    )
    fetch_images: ImageHosts = Field(
        [], title="HOSTS", description="the hosts from which the request's image URLs may be fetched"
    )
    allow_unseen_images: bool = Field(
        False, description="pass a reply from a server that left out images which the model can read"
    )
    chat_template: FilePath | None = Field(None, description="the server's template, if not the model's own")
    defaults: Defaults = Field(
        None, description="the defaults that the server has for the request's model, if any"
    )
    threads: Threads | None = Field(None, description="compute threads (default: the usable cores)")
    isa: KernelSet = None
