"""Why the library cannot do as it was asked."""

from baton.model.errors import ModelError


class UnknownModel(ModelError):
    """No model on this machine has the name."""


class ModelInUse(ModelError):
    """A server on this machine is running the model."""


class ForeignModel(ModelError):
    """None of the model's files are Baton's to delete."""
