"""Streams files to and from the hub."""

import asyncio
import filecmp
import io
import mimetypes
import os
import re
from pathlib import Path, PureWindowsPath
from typing import IO
from urllib.parse import urlsplit
from uuid import uuid4

from .model import File
from .session import Session

PathLike = str | os.PathLike[str]

_HUB_FILE_PATTERN = re.compile(r"/relay/artifacts/f-[\w-]+\Z", re.ASCII)
_MAX_NAME_BYTES = 200


def sanitize_file_name(name: str) -> str:
    """Returns the last component of the untrusted `name`, which may be a POSIX or Windows path."""
    last_component = PureWindowsPath(name.replace("\0", "")).name.encode()[-_MAX_NAME_BYTES:].decode(errors="ignore")
    return last_component.lstrip(".") or "file"


async def upload_file(session: Session, source: PathLike, *, retry_indefinitely: bool = False) -> File:
    path = Path(source)
    if session.credentials.store.is_credential_file(path):
        raise PermissionError(f"{path} belongs to the credential store and cannot be uploaded")
    media_type = mimetypes.guess_type(path.name)[0] or "application/octet-stream"
    with path.open("rb") as content:  # httpx rewinds it for each attempt
        form_files = {"file": (path.name, content, media_type)}
        body = await session.request_json(
            "POST", "/relay/artifacts", retry_indefinitely=retry_indefinitely, files=form_files
        )
    return File(path.name, url=body["absoluteUrl"], media_type=media_type)


def _find_unused_path(directory: Path, name: str) -> Path:
    """Returns `name`, or `N-name` if that exists. A binary search for N checks O(log N) paths."""

    def build_path(number: int) -> Path:
        return directory / (name if number == 1 else f"{number}-{name}")

    used_number, unused_number = 0, 1
    while os.path.lexists(build_path(unused_number)):
        used_number, unused_number = unused_number, unused_number * 2
    while unused_number - used_number > 1:
        middle_number = (used_number + unused_number) // 2
        used_number, unused_number = (
            (middle_number, unused_number)
            if os.path.lexists(build_path(middle_number))
            else (used_number, middle_number)
        )
    return build_path(unused_number)


def _create_file_exclusively(path: Path, source: Path) -> bool:
    """Links or moves `source` to `path`. Returns False if `path` exists, even if it was created concurrently."""
    try:
        try:
            os.link(source, path)
        except OSError:
            # The file system may have no hard links. If `path` exists, this raises FileExistsError too.
            path.touch(exist_ok=False)
            source.replace(path)
    except FileExistsError:
        return False
    return True


async def download_file(
    session: Session, file: File, destination: PathLike, *, overwrite: bool, retry_indefinitely: bool = False
) -> Path:
    """Saves `file` as `destination`, or inside it if that is a directory. The file is created atomically."""
    path = Path(destination)
    if os.fspath(destination).endswith(("/", os.sep)):
        path.mkdir(parents=True, exist_ok=True)
    directory = path if path.is_dir() else None
    temporary_path = (directory or path.parent) / f".{uuid4().hex}.part"
    try:
        with temporary_path.open("xb") as sink:
            await _copy_content(session, file, sink, limit=None, retry_indefinitely=retry_indefinitely)
        if directory:
            # `file.name` is untrusted, so `overwrite` does not apply.
            while not _create_file_exclusively(
                path := _find_unused_path(directory, sanitize_file_name(file.name)), temporary_path
            ):
                pass
        elif overwrite:
            temporary_path.replace(path)
        elif not _create_file_exclusively(path, temporary_path):
            # Equal content is accepted, so that another attempt at a task can repeat its downloads.
            is_equal = await asyncio.to_thread(filecmp.cmp, path, temporary_path, shallow=False)
            if not is_equal:
                raise FileExistsError(f"{path} exists with other content; pass overwrite=True to replace it")
    finally:
        temporary_path.unlink(missing_ok=True)
    return path


async def read_file(session: Session, file: File, limit: int, *, retry_indefinitely: bool = False) -> bytes:
    """Returns at most the first `limit` bytes of `file`."""
    sink = io.BytesIO()
    await _copy_content(session, file, sink, limit, retry_indefinitely=retry_indefinitely)
    return sink.getvalue()[:limit]


async def _copy_content(
    session: Session, file: File, sink: IO[bytes], limit: int | None, *, retry_indefinitely: bool
) -> None:
    if file.content is not None:
        sink.write(file.content)
        return
    # Only the file id is taken from `file.url`. The request goes to `hub_url`, regardless of the URL's host.
    path_match = _HUB_FILE_PATTERN.search(urlsplit(file.url or "").path)
    if path_match is None:
        raise ValueError(f"{file.url} is not a hub file URL; expected a path ending in /relay/artifacts/f-ID")
    params = {"task": file.task_id} if file.task_id else {}

    async def download_once(token: str) -> None:
        sink.seek(0)
        sink.truncate()
        received_bytes = 0
        async with session.transport.open_response("GET", path_match[0], token, params=params) as response:
            async for chunk in response.aiter_bytes():
                received_bytes += sink.write(chunk)
                if limit is not None and received_bytes >= limit:
                    return

    await session.run_authenticated(download_once, retry_indefinitely=retry_indefinitely)
