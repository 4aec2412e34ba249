import io

import pytest


@pytest.fixture
def create_pdf():
    pytest.importorskip("pypdfium2")
    backend = pytest.importorskip("matplotlib.backends.backend_pdf")

    def create_pdf(page_texts):
        with backend.PdfPages(file := io.BytesIO()) as pdf:
            for text in page_texts:
                figure = backend.Figure()
                figure.text(0.1, 0.5, text)
                pdf.savefig(figure)
        return file.getvalue()

    return create_pdf
