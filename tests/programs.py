"""Programs that a test needs and a developer may lack."""

import os
import shutil

import pytest


def program(name):
    if not shutil.which(name):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return name
