"""Short commands, each in its own process."""

import socket
from pathlib import Path

from tests.support.commands import run_cli

SAMPLE_DIRECTORY = Path(__file__).parents[2] / "configs"


def read_directory(directory):
    return {path.name: path.read_text() for path in directory.iterdir()}


def test_init_writes_sample_configs_without_overwriting(tmp_path):
    run_cli("init", cwd=tmp_path, spawned=True)
    (tmp_path / "configs" / "lean.toml").write_text("edited")
    (tmp_path / "configs" / "stdin.toml").unlink()
    assert "lean.toml: it already exists" in run_cli("init", tmp_path, spawned=True).stdout
    expected = read_directory(SAMPLE_DIRECTORY) | {"lean.toml": "edited"}
    assert read_directory(tmp_path / "configs") == expected


def test_port_in_use_error_names_address(analyze_run):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        result = run_cli(
            "dashboard", "--store", analyze_run[0], "--port", port, status=2, spawned=True
        )
    assert f"127.0.0.1:{port}" in result.stderr
