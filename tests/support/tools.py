"""Programs that some tests need beyond Python. A test skips without one, except in CI."""

import os
import shutil
from pathlib import Path

import pytest

TESTS = Path(__file__).parent.parent
ROOT = TESTS.parent


def missing(reason):
    if os.environ.get("CI"):
        pytest.fail(f"{reason}, and CI requires it")
    pytest.skip(reason)


def require_program(name):
    return shutil.which(name) or missing(f"{name} is not installed")


def require_node_package(name):
    require_program("node")
    folder = TESTS / "node_modules" / name
    if not folder.exists():
        missing(f"{name} is not installed: run `npm install --prefix tests`")
    return folder
