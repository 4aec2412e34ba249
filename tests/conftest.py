from pathlib import Path

import pytest

SHARED_DIRECTORY = Path(__file__).parents[2] / "shared"


@pytest.fixture(scope="session")
def public_data():
    if not (SHARED_DIRECTORY / "data").is_dir():
        pytest.skip("needs the public data sets in ../shared/data")
    return SHARED_DIRECTORY / "data"
