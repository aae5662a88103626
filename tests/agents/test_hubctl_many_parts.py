"""Tasks with many files with the same name, or with many artifacts."""

import base64
import subprocess

from agent_helpers import run_script

PART_COUNT = 300
FILE_CONTENTS = [f"contents {index}" for index in range(PART_COUNT)]


def build_file_part(name, text):
    return {"raw": base64.b64encode(text.encode()).decode(), "filename": name}


def test_a_runner_saves_every_attachment_with_the_same_name(run_agent):
    caller, executor = run_agent("--exec", "sh")
    parts = [{"text": "grep '' *"}, *(build_file_part("same.txt", text) for text in FILE_CONTENTS)]

    output = run_script(caller, executor, "", parts=parts)

    expected_names = ["same.txt", *(f"{number}-same.txt" for number in range(2, PART_COUNT + 1))]
    assert dict(line.split(":") for line in output.splitlines()) == dict(
        zip(expected_names, FILE_CONTENTS, strict=True)
    )


def test_a_numbered_name_replaces_neither_another_attachment_nor_a_directory(run_agent):
    caller, executor = run_agent("--exec", "sh")
    run_script(caller, executor, "mkdir 3-same.txt; echo nested > 3-same.txt/file", contextId="channel")
    names = ["2-same.txt", "same.txt", "same.txt", "4-same.txt", "same.txt"]
    parts = [{"text": "grep -rh '' ."}, *map(build_file_part, names, FILE_CONTENTS)]

    output = run_script(caller, executor, "", parts=parts, contextId="channel")

    assert sorted(output.splitlines()) == [*FILE_CONTENTS[: len(names)], "nested"]


def test_download_saves_every_file_with_the_same_name_and_replaces_none(hub, hubctl):
    caller, executor = hub.register_pair()
    task = caller.send(executor)
    parts = [build_file_part("same.txt", text) for text in FILE_CONTENTS]
    executor.update_task(task, "completed", artifacts=[{"artifactId": "files", "parts": parts}])
    existing_files = {"same.txt": "existing", "7-same.txt": "existing"}
    for name, text in existing_files.items():
        (hubctl.cwd / name).write_text(text)

    rows = hubctl.run_json("download", task["id"], env={"A2A_TOKEN": caller.token})

    saved_files = dict(zip((row["path"] for row in rows), FILE_CONTENTS, strict=True))
    assert {path.name: path.read_text() for path in hubctl.cwd.iterdir()} == saved_files | existing_files
    assert len(saved_files | existing_files) == PART_COUNT + len(existing_files)


def test_send_prints_each_of_many_artifacts_once_and_in_order(hub, hubctl):
    caller, executor = hub.register_pair()
    process = hubctl.spawn(
        "send", executor.id, "report", env={"A2A_TOKEN": caller.token}, stdout=subprocess.PIPE, text=True
    )
    task = executor.wait_for_task()
    artifacts = [
        {"artifactId": f"artifact-{index}", "parts": [{"text": text}]} for index, text in enumerate(FILE_CONTENTS)
    ]
    executor.update_task(task, "working", artifacts=artifacts[:1])
    assert process.stdout.read(len(FILE_CONTENTS[0])) == FILE_CONTENTS[0]

    for start_index in range(1, PART_COUNT, 50):
        executor.update_task(task, "working", artifacts=artifacts[start_index : start_index + 50])
    executor.update_task(
        task, "completed", artifacts=[artifacts[0] | {"append": True, "parts": [{"text": "appended"}]}]
    )

    assert process.stdout.read().splitlines() == ["", *FILE_CONTENTS[1:], "appended"]
    assert process.wait(30) == 0
