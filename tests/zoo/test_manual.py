"""The page on networks says what the code does."""

import re
from pathlib import Path

import falconet

PAGE = (Path(__file__).parents[2] / "docs" / "networks.md").read_text("utf-8")


def test_the_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), {})
    assert float(capsys.readouterr().out) > 0
    assert (tmp_path / "digits.falconet").is_file()


def test_the_table_is_the_zoos():
    for entry in falconet.models():
        published = entry.top1 or entry.map
        accuracy = f" {100 * published:.1f} " if published else " "
        row = f"| `{entry.name}` | {entry.parameters:,} | {entry.mult_adds / 1e6:,.0f} |{accuracy}|"
        assert row in PAGE
