"""Which files `hubctl mcp` attaches, and where it saves fetched files."""

from pathlib import Path

import pytest
from mcp_client import call_tool, connect_mcp, get_tool_error

from harness import make_unique_name

pytestmark = pytest.mark.anyio


@pytest.fixture
def home_directory(hubctl, tmp_path):
    """The value of HOME for hubctl. It contains A2A_HOME and `project/notes.txt`."""
    directory = tmp_path.resolve() / "users/ana"
    write_file(directory / "project/notes.txt", "project notes")
    hubctl.env |= {"HOME": directory, "A2A_HOME": directory / "hubctl-store"}
    return directory


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def build_delegate_arguments(executor, *paths):
    return {"agent": executor.id, "text": "Review", "files": [str(path) for path in paths], "wait_seconds": 0}


def read_attachments(executor):
    parts = [part for item in executor.read_inbox() for part in item["snapshot"]["history"][0]["parts"]]
    return [executor.get(part["file"]["uri"]).text for part in parts if "file" in part]


@pytest.mark.parametrize("relative_cwd", ["/", ".", ".."], ids=["filesystem-root", "home", "parent-of-home"])
async def test_no_file_is_attached_from_a_directory_that_contains_home(hub, hubctl, home_directory, relative_cwd):
    caller, executor = hub.register_pair()
    cwd, path = (home_directory / relative_cwd).resolve(), home_directory / "project/notes.txt"

    async with connect_mcp(hubctl, caller, cwd=cwd) as client:
        for path_argument in (path, path.relative_to(cwd)):
            assert "--root" in await get_tool_error(
                client, "delegate", **build_delegate_arguments(executor, path_argument)
            )
        assert executor.read_inbox() == []
        task = await call_tool(client, "delegate", **build_delegate_arguments(executor))

    assert executor.wait_for_task()["id"] == task["task_id"]


async def test_a_symlinked_home_directory_is_recognized(hub, hubctl, home_directory, tmp_path):
    caller, executor = hub.register_pair()
    (tmp_path / "home-link").symlink_to(home_directory)
    hubctl.env["HOME"] = tmp_path / "home-link"

    async with connect_mcp(hubctl, caller, cwd=home_directory) as client:
        assert "--root" in await get_tool_error(
            client, "delegate", **build_delegate_arguments(executor, "project/notes.txt")
        )


async def test_a_working_directory_inside_home_is_the_default_root(hub, hubctl, home_directory):
    caller, executor = hub.register_pair()

    async with connect_mcp(hubctl, caller, cwd=home_directory / "project") as client:
        await call_tool(client, "delegate", **build_delegate_arguments(executor, "notes.txt"))

    assert read_attachments(executor) == ["project notes"]


async def test_root_replaces_the_working_directory(hub, hubctl, home_directory):
    caller, executor = hub.register_pair()
    root, outside_file = home_directory / "project", write_file(home_directory / "notes.txt", "outside the root")
    (root / "link.txt").symlink_to(outside_file)
    sibling_file = write_file(home_directory / "project-private/notes.txt", "outside the root")

    async with connect_mcp(hubctl, caller, "--root", "project", cwd=home_directory) as client:
        for path in (outside_file, sibling_file, "../notes.txt", "link.txt"):
            assert await get_tool_error(client, "delegate", **build_delegate_arguments(executor, path))
        await call_tool(client, "delegate", **build_delegate_arguments(executor, "notes.txt", root / "notes.txt"))

    assert read_attachments(executor) == ["project notes", "project notes"]


def test_a_root_that_does_not_exist_is_an_error(hub, hubctl):
    stderr = hubctl.run_command("mcp", "--root", "absent", env={"A2A_TOKEN": hub.register().token}, status=1).stderr

    assert "absent" in stderr


async def test_credentials_are_not_attached_under_any_root(hub, hubctl, home_directory):
    caller, executor = hub.register_pair()
    project_directory, store_directory = home_directory / "project", home_directory / "hubctl-store"
    secret_paths = [
        write_file(store_directory / "forwarded/agent/task", "dummy secret"),
        write_file(home_directory / ".config/a2a-hub/credentials.json", "{}"),
        write_file(project_directory / ".tokens/hub/agent.json", "dummy secret"),
        write_file(project_directory / "data/secrets.env", "A2A_ADMIN_TOKEN=dummy"),
        store_directory / "credentials.json",
        Path("/proc/self/environ"),
    ]
    for index, target in enumerate(list(secret_paths)):
        secret_paths.append(project_directory / f"symlink-{index}")
        secret_paths[-1].symlink_to(target)

    async with connect_mcp(hubctl, caller, "--root", "/") as client:
        # The server has rewritten credentials.json at startup, so the link is to its current inode.
        for index, directory in enumerate([store_directory, home_directory / ".config/a2a-hub"]):
            secret_paths.append(project_directory / f"hard-link-{index}")
            secret_paths[-1].hardlink_to(directory / "credentials.json")
        for path in secret_paths:
            assert path.exists()
            assert await get_tool_error(client, "delegate", **build_delegate_arguments(executor, path))
        await call_tool(client, "delegate", **build_delegate_arguments(executor, project_directory / "notes.txt"))

    assert read_attachments(executor) == ["project notes"]


async def test_a_dot_prefixed_component_is_rejected_only_below_the_root(hub, hubctl, home_directory):
    caller, executor = hub.register_pair()
    project_directory = home_directory / "project"
    hidden_paths = [".env", ".git/config", "service/.env.local"]
    for path in hidden_paths:
        write_file(project_directory / path, f"contents of {path}")
    (project_directory / "link.txt").symlink_to(".env")

    async with connect_mcp(hubctl, caller, cwd=project_directory) as client:
        for path in (*hidden_paths, "link.txt"):
            assert "hidden" in await get_tool_error(client, "delegate", **build_delegate_arguments(executor, path))
    async with connect_mcp(hubctl, caller, "--root", project_directory / ".git") as client:
        await call_tool(client, "delegate", **build_delegate_arguments(executor, "config"))

    assert read_attachments(executor) == ["contents of .git/config"]


async def test_no_file_is_uploaded_if_a_later_one_is_rejected(hub, make_hubctl, fault_proxy):
    caller, executor = hub.register_pair()
    hubctl = make_hubctl(fault_proxy.url)
    write_file(hubctl.cwd / "notes.txt", "project notes")
    write_file(hubctl.directory / "outside.txt", "outside the root")

    async with connect_mcp(hubctl, caller) as client:
        for rejected_path in ("../outside.txt", "absent.txt"):
            assert await get_tool_error(
                client, "delegate", **build_delegate_arguments(executor, "notes.txt", rejected_path)
            )
        assert fault_proxy.find_requests("/relay/artifacts") == []
        await call_tool(client, "delegate", **build_delegate_arguments(executor, "notes.txt"))

    assert len(fault_proxy.find_requests("/relay/artifacts")) == 1


@pytest.mark.parametrize("root", ["project", None])
async def test_fetch_file_saves_under_the_root_or_else_the_working_directory(hub, hubctl, home_directory, root):
    caller, executor = hub.register_pair()
    task, text = caller.send(executor), make_unique_name("contents")
    executor.upload(task, text.encode(), "result.txt")
    executor.update_task(task, "completed")

    async with connect_mcp(hubctl, caller, *(["--root", root] if root else []), cwd=home_directory) as client:
        fetched_file = await call_tool(client, "fetch_file", task_id=task["id"], name="result.txt")

    output_directory = home_directory / (root or ".")
    expected_path = output_directory / "a2a-files" / task["id"] / "result.txt"
    assert list(home_directory.rglob("result.txt")) == [expected_path]
    assert output_directory / fetched_file["path"] == expected_path
    assert expected_path.read_text() == text
