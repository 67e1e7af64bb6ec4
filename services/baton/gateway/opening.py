"""Opens a model by name, and loads what a gateway needs of it."""

from collections.abc import Callable
from pathlib import Path

from baton.gateway.model import Model, load_model
from baton.gateway.options import GatewayOptions, ModelOptions
from baton.gateway.template import read_template
from baton.model.checkpoint import open_checkpoint


def loader(options: GatewayOptions) -> Callable[[str], Model]:
    """What a catalog loads the models that batchers announce with."""
    return lambda name: open_model(options.announced(name))


def open_model(options: ModelOptions) -> Model:
    template = read_template(Path(options.chat_template)) if options.chat_template else None
    checkpoint = open_checkpoint(options.name)
    return load_model(
        checkpoint.file,
        name=options.name,
        vocab=checkpoint.spec.vocab,
        context=min(checkpoint.spec.context, options.max_context or checkpoint.spec.context),
        aliases=options.aliases,
        quant=options.quant,
        template=template,
    )
