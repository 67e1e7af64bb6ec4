"""SmolVLM, and Idefics3, whose type the first SmolVLMs have: a Llama beside a tower."""

from baton.model.config.family import Multimodal
from baton.model.families.llama import Llama

# Their configs leave out any size that transformers' own Llama has.
LLAMA_SIZES = {
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_attention_heads": 32,
    "vocab_size": 32000,
}

IDEFICS3 = Multimodal(
    "idefics3", "Idefics3ForConditionalGeneration", (Llama.TYPE,), text_defaults=LLAMA_SIZES
)
SMOLVLM = Multimodal("smolvlm", "SmolVLMForConditionalGeneration", (Llama.TYPE,), text_defaults=LLAMA_SIZES)
