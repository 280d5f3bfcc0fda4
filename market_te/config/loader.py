"""Loading of a TOML config file."""

import os
import tomllib
from pathlib import Path

from market_te.config.schema import Config, parse_config
from market_te.core.errors import InputError


def load_config(path: Path) -> Config:
    """Read and validate the config file at `path`. Paths in it are relative to its directory."""
    try:
        fields = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        raise InputError(f"There is no config file {path}.") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}") from None
    return _resolve_paths(parse_config(fields, str(path)), path.parent)


def _resolve_paths(config: Config, directory: Path) -> Config:
    """Resolve the explicit paths of `config` against `directory`."""

    def resolve_path(path: str) -> str:
        return os.path.normpath(directory / Path(path).expanduser())

    data: dict[str, object] = {"paths": list(map(resolve_path, config.data.paths))}
    if (universe := config.data.universe) and universe.lower().endswith(".csv"):
        data["universe"] = resolve_path(universe)
    has_store = "store" in config.monitor.model_fields_set
    monitor = {"store": resolve_path(config.monitor.store)} if has_store else {}
    exports = {
        name: rule.model_dump() | {"folder": resolve_path(rule.folder)}
        for name, rule in config.exports.items()
    }
    return config.apply_overrides(data=data, monitor=monitor, exports=exports)
