"""`baton rm`. It exits 1 where nothing of the model is Baton's to delete, or a server is running it."""

from baton.cli.client.http import printable
from baton.cli.config.flags import UsageError
from baton.cli.library.settings import RemoveSettings
from baton.library.removal import remove_model
from baton.text.sizes import size


def remove(settings: RemoveSettings) -> int:
    if settings.name is None:
        raise UsageError("name the model to remove. `baton list` shows them.")
    removal = remove_model(settings.name)
    if removal.is_gone:
        done = f"Removed {removal.name}, and freed {size(removal.freed)}."
    else:
        done = f"Freed {size(removal.freed)} of packed copies of {removal.name}."
    print(printable("\n".join([done, *removal.kept])))
    return 0
