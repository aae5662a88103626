"""Locates the virtual environments that install.sh creates."""

from pathlib import Path

from harness import ROOT

FRAMEWORKS_DIRECTORY = Path(__file__).parent


def find_python(framework):
    path = ROOT / f".tools/venv-{framework}/bin/python"
    assert path.exists(), f"{path} is missing: run `make test-interop` or tests/interop/frameworks/install.sh"
    return path


def build_server_command(framework):
    return [find_python(framework), FRAMEWORKS_DIRECTORY / f"{framework}_server.py"]
