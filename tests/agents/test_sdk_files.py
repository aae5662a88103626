"""The Python SDK's uploads and downloads do not duplicate, overwrite or leak a file."""

import asyncio
import errno
import os
import subprocess
from pathlib import Path

import pytest

from a2a_hub import File
from harness import build_clean_env

pytestmark = pytest.mark.anyio


@pytest.fixture
def output_directory(tmp_path: Path) -> Path:
    (tmp_path / "output").mkdir()
    return tmp_path / "output"


def read_files(directory: Path) -> dict[str, str]:
    return {path.name: path.read_text() for path in directory.iterdir()}


def list_untracked_files(repository: Path) -> list[str]:
    options = {"cwd": repository, "env": build_clean_env(GIT_CONFIG_GLOBAL=os.devnull), "check": True, "text": True}
    subprocess.run(["git", "init", "--quiet"], **options)
    command = ["git", "ls-files", "--others", "--exclude-standard"]
    return subprocess.run(command, capture_output=True, **options).stdout.splitlines()


async def test_an_upload_whose_response_is_lost_is_stored_once(sdk, hub, fault_proxy, tmp_path):
    client = await sdk.register_client(fault_proxy.url)
    (tmp_path / "notes.txt").write_text("notes")
    fault_proxy.drop_response_paths.append("/relay/artifacts")

    first_file = await client.upload(tmp_path / "notes.txt")
    second_file = await client.upload(tmp_path / "notes.txt")

    lost_key, retry_key, second_key = [
        request.headers["Idempotency-Key"] for request in fault_proxy.find_requests("/artifacts")
    ]
    assert lost_key == retry_key != second_key
    form_files = {"file": ("notes.txt", b"notes", "text/plain")}
    stored_file = hub.post(
        "/relay/artifacts", client.token, files=form_files, headers={"Idempotency-Key": lost_key}
    ).json()
    assert stored_file["absoluteUrl"] == first_file.url != second_file.url


@pytest.mark.parametrize("has_hard_links", [True, False])
async def test_concurrent_downloads_with_the_same_name_keep_every_file(
    sdk, tmp_path, output_directory, monkeypatch, has_hard_links
):
    def raise_link_error(*_: object) -> None:
        raise OSError(errno.EPERM, "hard links are not supported")

    client, files = await sdk.register_client(), []
    for index in range(4):
        (tmp_path / "report.txt").write_text(f"report {index}")
        files.append(await client.upload(tmp_path / "report.txt"))
    (output_directory / "report.txt").write_text("local")
    if not has_hard_links:
        monkeypatch.setattr(os, "link", raise_link_error)

    paths = await asyncio.gather(*(client.download(file, output_directory, overwrite=True) for file in files))

    expected_files = {path.name: f"report {index}" for index, path in enumerate(paths)} | {"report.txt": "local"}
    assert read_files(output_directory) == expected_files
    assert len(expected_files) == 5


async def test_finding_an_unused_name_does_not_check_every_existing_name(sdk, output_directory, monkeypatch):
    client, file, file_count = sdk.create_client(), File("a.txt", content=b"x"), 200
    for _ in range(file_count):
        await client.download(file, output_directory)
    checked_paths, original_lexists = [], os.path.lexists
    monkeypatch.setattr(os.path, "lexists", lambda path: checked_paths.append(path) or original_lexists(path))

    path = await client.download(file, output_directory)

    assert path.name == f"{file_count + 1}-a.txt"
    assert 0 < len(checked_paths) <= 2 * file_count.bit_length()


async def test_a_download_replaces_other_content_only_with_overwrite(sdk, output_directory):
    client, file, path = sdk.create_client(), File("notes.txt", content=b"remote"), output_directory / "notes.txt"
    path.write_text("local")

    with pytest.raises(FileExistsError, match="overwrite=True"):
        await client.download(file, output_directory / file.name)
    assert read_files(output_directory) == {"notes.txt": "local"}

    assert await client.download(file, path, overwrite=True) == path
    assert await client.download(file, path) == path
    assert read_files(output_directory) == {"notes.txt": "remote"}


async def test_a_destination_with_a_trailing_slash_is_a_directory(sdk, tmp_path):
    await sdk.create_client().download(File("a.txt", content=b"a"), f"{tmp_path}/new/")

    assert read_files(tmp_path / "new") == {"a.txt": "a"}


async def test_a_received_file_name_is_a_relative_path_without_traversal(sdk):
    expected_names = {
        "../up.txt": "up.txt",
        "/etc/absolute.txt": "absolute.txt",
        "a\\..\\..\\windows.txt": "windows.txt",
        "C:drive.txt": "drive.txt",
        "a/..": "file",
        "src/main.py": "src/main.py",
    }
    received_names = []

    async def record_names(job):
        received_names.extend(file.name for file in job.files)

    caller, peer_id = await sdk.register_pair(record_names)

    await caller.send(peer_id, "hello", files=[File(name, content=b"x") for name in expected_names])

    assert received_names == list(expected_names.values())


async def test_a_personas_input_marks_a_truncated_attachment(sdk):
    caller, peer_id = await sdk.register_pair()
    max_attachment_bytes = 64 * 1024
    files = [
        File("whole", content=b"a" * max_attachment_bytes),
        File("long", content=b"b" * (max_attachment_bytes + 1)),
    ]

    task = await caller.send(peer_id, "hello", files=files)

    expected_sections = [
        "hello",
        f"--- whole ---\n{'a' * max_attachment_bytes}",
        f"--- long (truncated to {max_attachment_bytes} bytes) ---\n{'b' * max_attachment_bytes}",
    ]
    assert task.text.split("\n\n") == expected_sections


async def test_the_credential_store_cannot_be_uploaded(sdk, fault_proxy, tmp_path):
    client = await sdk.register_client(fault_proxy.url, token_dir=tmp_path / "state")
    await sdk.register_client()
    [own_store], [default_store] = (tmp_path / "state").glob("*.json"), sdk.token_dir.glob("*.json")
    (tmp_path / "link.txt").symlink_to(own_store)

    for path in (own_store, default_store, tmp_path / "link.txt"):
        with pytest.raises(PermissionError, match="credential store"):
            await client.send(client.persona.pid, "hello", files=[path], wait=False)

    assert fault_proxy.find_requests("/relay/artifacts") == []


async def test_git_ignores_the_token_directory(sdk, tmp_path):
    (tmp_path / "agent.py").touch()

    await sdk.register_client()

    assert list_untracked_files(tmp_path) == ["agent.py"]


async def test_git_ignores_only_the_store_in_a_directory_with_other_files(sdk, tmp_path):
    (tmp_path / ".gitignore").write_text("*.log")
    for name in ("config.json", "debug.log"):
        (tmp_path / name).touch()

    client = await sdk.register_client(token_dir=tmp_path)
    gitignore = (tmp_path / ".gitignore").read_text()
    await client.register()

    assert list_untracked_files(tmp_path) == [".gitignore", "config.json"]
    assert (tmp_path / ".gitignore").read_text() == gitignore
