"""Opening a store's manifest."""

import json

import pytest

from market_te import InputError, open_store


def test_open_store_rejects_newer_format(tmp_path):
    (tmp_path / "store.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="newer format 99"):
        open_store(tmp_path)


def test_open_store_rejects_missing_store(tmp_path):
    with pytest.raises(InputError, match="no store at"):
        open_store(tmp_path / "missing")


@pytest.mark.parametrize("content", ["{", "[]", "{}", '{"format": "3"}', '{"format": 3}'])
def test_open_store_rejects_damaged_manifest(tmp_path, content):
    (tmp_path / "store.json").write_text(content)
    with pytest.raises(InputError, match=r"store\.json is damaged"):
        open_store(tmp_path)
