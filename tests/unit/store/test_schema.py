"""The declared schemas against the files of a released store, which a rename would break."""

import json
from pathlib import Path

import polars as pl
import pytest

from market_te.store.schema import EDGE_SCHEMA, METADATA_KEY, Alert, Manifest, Outage, WindowRecord
from market_te.store.status import RunStatus

RELEASED_STORE = Path(__file__).parents[2] / "stores" / "format-3"
WINDOW_FILE = min(RELEASED_STORE.glob("windows/*/*/*.parquet"))


def test_edge_schema_matches_released_columns():
    assert list(EDGE_SCHEMA.items()) == list(pl.read_parquet_schema(WINDOW_FILE).items())


def test_window_record_round_trips_released_metadata():
    text = pl.read_parquet_metadata(WINDOW_FILE)[METADATA_KEY]
    assert WindowRecord.model_validate_json(text).model_dump_json() == text


@pytest.mark.parametrize(
    ("model", "pattern"),
    [
        (Manifest, "store.json"),
        (RunStatus, "status.json"),
        (Alert, "alerts/*/*/*.json"),
        (Outage, "outages/*/*/*.json"),
    ],
)
def test_model_declares_all_released_keys(model, pattern):
    path = min(RELEASED_STORE.glob(pattern))
    assert json.loads(path.read_text()).keys() <= model.model_fields.keys()
