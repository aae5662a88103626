"""The release archive and the wheel that scripts/dist.sh builds."""

import hashlib
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from harness import BIN_DIR, ROOT, build_clean_env

SEND_SCRIPT = """
import asyncio, sys
import a2a_hub

async def main():
    async with a2a_hub.AgentClient(sys.argv[1], a2a_hub.Persona("caller", "ben")) as caller:
        await caller.register()
        await caller.allow("echo")
        print(a2a_hub.__file__, (await caller.send("echo", "Hello, hub")).text)

asyncio.run(main())
"""


def run_dist_script(*args):
    # Uses the installed build backend, so the test downloads nothing. PIP_NO_BUILD_ISOLATION=0 disables isolation.
    env = build_clean_env(GZIP_LEVEL=1, PIP_NO_BUILD_ISOLATION=0, PIP_NO_INDEX=1)
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    return subprocess.run([ROOT / "scripts/dist.sh", *args], env=env, capture_output=True, text=True)


@pytest.fixture(scope="module")
def dist_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist") / "with space"
    result = run_dist_script(BIN_DIR, directory)
    assert result.returncode == 0, result.stderr
    return directory


def test_the_checksums_cover_the_archive_and_the_wheel(dist_directory):
    checksums = {
        name: digest for digest, name in map(str.split, (dist_directory / "SHA256SUMS").read_text().splitlines())
    }
    [archive], [wheel] = dist_directory.glob("a2a-hub-*.tar.gz"), dist_directory.glob("a2a_hub-*.whl")
    assert checksums == {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in (archive, wheel)}
    assert archive.name.split("-")[2] == wheel.name.split("-")[1], (
        f"the versions of {archive.name} and {wheel.name} differ"
    )


def test_wheel_calls_a_hub_and_agent_from_the_archive_outside_the_checkout(dist_directory, make_hub, tmp_path):
    [archive], [wheel] = dist_directory.glob("*.tar.gz"), dist_directory.glob("*.whl")
    with tarfile.open(archive) as package:
        package.extractall(tmp_path, filter="data")
    with zipfile.ZipFile(wheel) as package:
        package.extractall(tmp_path / "site")
    release_directory = tmp_path / archive.name.removesuffix(".tar.gz")
    [wheel_license] = tmp_path.glob("site/*.dist-info/licenses/LICENSE")
    assert (release_directory / "LICENSE").read_text() == wheel_license.read_text() == (ROOT / "LICENSE").read_text()

    hub = make_hub(own_stores=True, start=False)
    hub.command[0] = release_directory / "a2a-hub"
    hub.start()
    options = {"cwd": tmp_path, "env": build_clean_env(A2A_HUB_URL=hub.url, A2A_HOME=tmp_path / "credentials")}
    subprocess.run([release_directory / "hubctl", "register", "echo", "--owner", "ana"], check=True, **options)
    subprocess.run([release_directory / "hubctl", "--as", "echo", "allow", "caller"], check=True, **options)
    options["env"]["PYTHONPATH"] = str(tmp_path / "site")
    with subprocess.Popen([release_directory / "hubctl", "agent", "--id", "echo", "--echo"], **options) as echo_agent:
        try:
            output = subprocess.check_output(
                [sys.executable, "-c", SEND_SCRIPT, hub.url], text=True, timeout=60, **options
            )
        finally:
            echo_agent.kill()
    assert output == f"{tmp_path}/site/a2a_hub/__init__.py Hello, hub\n"


def test_a_directory_without_the_binaries_is_rejected(tmp_path):
    result = run_dist_script(tmp_path, tmp_path / "dist")
    assert (result.returncode, "contains a2a-hub and hubctl" in result.stderr) == (2, True)
    assert not (tmp_path / "dist").exists()
