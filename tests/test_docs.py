"""What the manual takes from the code."""

import re

import pytest

from docs.key_tables import DOCS, refreshed, table
from docs.reference_pages import pages


def test_no_table_of_keys_is_stale():
    stale = [page.name for page in DOCS.rglob("*.md") if refreshed(page) != page.read_text()]
    assert not stale, "Run `make docs`."


def test_every_block_of_code_is_closed():
    """MkDocs accepts an open one, and shows the text after it as code."""
    for page in DOCS.rglob("*.md"):
        fences = re.findall(r"^ *```(\w*)", page.read_text(), re.MULTILINE)
        assert len(fences) % 2 == 0, page
        assert not any(fences[1::2]), page


def test_a_methods_table_has_what_it_adds_or_changes():
    rows = table("memory", "train", "algorithm.kind", "-train.clip_norm").splitlines()[2:]
    assert [row.split(" | ")[:2] for row in rows] == [
        ["| `train.weight_decay`", "`0.0`"],
        ["| `train.batch_size`", "`16`"],
        ["| `train.fit_devices`", "`true`"],
        ["| `train.overlap`", "`false`"],
        ["| `algorithm.kind`", "`ppo`"],
    ]
    assert "AdamW" in rows[0]
    assert "`a2c`" in rows[-1]
    with pytest.raises(SystemExit, match="no key trian"):
        table("memory", "trian")


def test_no_page_of_the_reference_is_stale():
    written = {page.name: page.read_text() for page in (DOCS / "reference").glob("*.md")}
    stale = [name for name, text in pages().items() if written.pop(name, None) != text]
    assert not [*stale, *written], "Run `make docs`."


@pytest.mark.parametrize("page", ["keys.md", "commands.md"])
def test_every_key_and_option_is_explained(page):
    lines = (DOCS / "reference" / page).read_text().splitlines()
    rows = [line for line in lines if line.startswith("| `")]
    assert len(rows) > 100
    assert [row for row in rows if not re.search(r"\| [^|]+\.[^|]* \|$", row)] == []
