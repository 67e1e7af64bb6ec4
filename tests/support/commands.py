"""`baton` commands that start no server, run in the test's own process."""

import contextlib
import io
from unittest.mock import patch

from baton.cli import main


def command(*words):
    """The exit status, and all that it printed."""
    said = io.StringIO()
    with (
        patch.object(main, "configure_logs"),
        contextlib.redirect_stdout(said),
        contextlib.redirect_stderr(said),
    ):
        return main.run(list(map(str, words))), said.getvalue()
