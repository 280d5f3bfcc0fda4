"""The code blocks of the user docs."""

import re
import shlex
from pathlib import Path

import pytest

from tests.support.commands import run_cli

REPOSITORY_ROOT = Path(__file__).parents[3]
CODE_BLOCK = re.compile(r"(?s)```(sh|python)\n(.*?)```")
BATCH_COMMAND = re.compile(r"(?m)^market-te ((?:simulate|analyze|validate|export|compare) .*)")


@pytest.mark.parametrize(
    "pages", [["docs/research.md"], ["README.md", "docs/store.md"], ["docs/library.md"]], ids=str
)
def test_documented_examples_run_unchanged(pages, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace, python_block_count = {}, 0
    for page in pages:
        for language, code in CODE_BLOCK.findall((REPOSITORY_ROOT / page).read_text()):
            if language == "python":
                exec(code, namespace)
                python_block_count += 1
            for arguments in BATCH_COMMAND.findall(code):
                run_cli(*shlex.split(arguments, comments=True), pooling=True)
    assert python_block_count >= 2
