from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def programs():
    return ROOT / "build" / "bin"


@pytest.fixture(scope="session")
def data():
    return ROOT / "tests" / "data"
