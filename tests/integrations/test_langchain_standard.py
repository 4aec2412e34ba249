"""LangChain's own conformance suite for vector stores."""

import pytest

pytest.importorskip("langchain_tests")

from langchain_tests.integration_tests import VectorStoreIntegrationTests

from malstm.integrations.langchain import MalstmVectorStore


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.anyio
class TestVectorStore(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self):
        return MalstmVectorStore()
