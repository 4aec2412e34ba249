import importlib
import subprocess
import sys

import pytest

from malstm.errors import MissingExtraError

ADAPTERS = {
    "bertopic": "bertopic",
    "keybert": "keybert",
    "langchain": "langchain_core",
    "mteb": "mteb",
    "sklearn": "sklearn",
}
OTHER_OPTIONAL_PACKAGES = [
    "datasets",
    "huggingface_hub",
    "onnx",
    "onnxruntime",
    "pandas",
    "tokenizers",
    "torch",
]


def test_importing_and_scoring_load_no_optional_package():
    script = (
        "import sys, malstm, malstm.cli.export, malstm.export.onnx, malstm.integrations\n"
        "malstm.from_torch, malstm.load().score('a man', 'a dog')\n"
        "print(*sys.modules)"
    )
    loaded_modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {*ADAPTERS.values(), *OTHER_OPTIONAL_PACKAGES}.intersection(loaded_modules)


def hide_package(monkeypatch, package, dependent_module):
    for name in [
        name for name in sys.modules if name.startswith((f"{package}.", dependent_module))
    ]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, package, None)


@pytest.mark.parametrize(("extra", "package"), ADAPTERS.items())
def test_adapter_import_error_names_extra(monkeypatch, extra, package):
    hide_package(monkeypatch, package, f"malstm.integrations.{extra}")
    with pytest.raises(MissingExtraError, match=rf"\[{extra}\]"):
        importlib.import_module(f"malstm.integrations.{extra}")


def test_to_torch_import_error_names_extra(monkeypatch, model):
    hide_package(monkeypatch, "torch", "malstm.export.torch_modules")
    with pytest.raises(MissingExtraError, match=r"\[torch\]"):
        model.to_torch()
