"""`market-te init`: copy the sample config files, for users who do not have the repository."""

from argparse import Namespace
from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parents[1]


def handle_init(args: Namespace) -> int:
    """Copy the samples to `configs/` in `args.directory`, overwriting none; return exit status."""
    output_directory = args.directory.expanduser() / "configs"
    output_directory.mkdir(parents=True, exist_ok=True)
    for sample_path in sorted(_find_sample_directory().glob("*.toml")):
        if (output_path := output_directory / sample_path.name).exists():
            print(f"Skipped {output_path}: it already exists.")
        else:
            output_path.write_bytes(sample_path.read_bytes())
            print(f"Wrote {output_path}")
    print(f"Try: market-te run {output_directory / 'simulated.toml'}")
    return 0


def _find_sample_directory() -> Path:
    """Return `configs/`, which is inside the package in a wheel and beside it in a checkout."""
    candidates = (_PACKAGE_DIRECTORY / "configs", _PACKAGE_DIRECTORY.parent / "configs")
    return next(filter(Path.is_dir, candidates))
