"""Loading with any version of the `tokenizers` library."""

import pytest


def load_library_tokenizer(text):
    tokenizer = pytest.importorskip("tokenizers").Tokenizer.from_str(text)
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
