from tests.search.conftest import bundled, model, model_directory, texts  # noqa: F401
