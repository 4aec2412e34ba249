from dataclasses import replace

import pytest

import malstm
from tests.search.samples import generate_sentences
from tests.support import make_random_model


@pytest.fixture(scope="session")
def model():
    return replace(make_random_model(), threshold=0.99, duplicate_threshold=0.99)


@pytest.fixture(scope="session")
def model_directory(model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("search") / "model"
    model.save(directory)
    return directory


@pytest.fixture(scope="session")
def texts():
    return generate_sentences(1500)


@pytest.fixture(scope="session")
def bundled():
    return malstm.load()
