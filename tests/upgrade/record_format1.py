"""Replaces tests/upgrade/format1 with a new recording. Requires `faketime` and a build of commit 576ee19."""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary_directory", type=Path, help="contains a2a-hub and hubctl of that commit")
    parser.add_argument("sdk_directory", type=Path, help="sdk/python of that commit")
    arguments = parser.parse_args()
    if not (arguments.sdk_directory / "a2a_hub").is_dir():
        parser.error(f"sdk_directory {arguments.sdk_directory} does not contain the package a2a_hub")

    # The harness reads HUB_BIN_DIR when it is imported.
    os.environ["HUB_BIN_DIR"] = str(arguments.binary_directory)
    sys.path.append(str(Path(__file__).resolve().parents[1]))
    from format1_fixture import FIXTURE_DIRECTORY
    from format1_recorder import record_fixture

    with tempfile.TemporaryDirectory(prefix="hub-format1-") as temporary_path:
        work_directory, output_directory = Path(temporary_path), Path(temporary_path, "output")
        work_directory.chmod(0o711)  # Under root, Postgres runs as another user.
        output_directory.mkdir()
        record_fixture(arguments.sdk_directory.resolve(), work_directory, output_directory)
        shutil.rmtree(FIXTURE_DIRECTORY, ignore_errors=True)
        shutil.copytree(output_directory, FIXTURE_DIRECTORY, copy_function=shutil.copyfile)


if __name__ == "__main__":
    main()
