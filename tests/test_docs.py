"""The manual's `python` and `sh` examples run, in order, and its relative links resolve."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from malstm.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("README*.md"), *ROOT.glob("docs/*.md")])
# These need the network, a public data set or a running server; their own tests cover them.
SKIPPED_EXAMPLE_PATTERN = re.compile(
    r"malstm (serve|data|reproduce)|127\.0\.0\.1|mteb|teacher|hf://|SICK"
)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for language, code in re.findall(r"```(\w*)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        if SKIPPED_EXAMPLE_PATTERN.search(code):
            continue
        if language == "python":
            for module in re.findall(r"^(?:from|import) (\w+)", code, re.MULTILINE):
                pytest.importorskip(module)
            exec(code, namespace)
        for line in code.splitlines() if language == "sh" else ():
            if line.startswith("malstm "):
                assert main(shlex.split(line, comments=True)[1:]) == 0, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_readme_output_matches_commands(capsys):
    transcripts = re.findall(
        r"^\$ malstm (.*)\n(.*)", (ROOT / "README.md").read_text("utf-8"), re.M
    )
    assert len(transcripts) == 3
    for command, output in transcripts:
        assert main(shlex.split(command)) == 0
        assert float(capsys.readouterr().out) == pytest.approx(float(output), abs=2e-4)
