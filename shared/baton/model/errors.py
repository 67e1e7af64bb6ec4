"""The errors that opening or loading a model raises."""


class ModelError(Exception):
    """A model cannot be used as asked. The message is for the user: it names the cause and what to do."""


class ModelChanged(ModelError):
    """A file is not what it was when the model was opened. Opening the model again may mend that."""
