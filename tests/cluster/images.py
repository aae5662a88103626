"""Builds container images from local files, as Docker archives. They replace the images that the chart would pull."""

import hashlib
import io
import json
import platform
import re
import subprocess
import tarfile
from collections.abc import Iterable
from pathlib import Path

from harness import ROOT
from harness.system import find_program

TOOLS_DIRECTORY = ROOT / ".tools/cluster"
POSTGRES_PREFIX = TOOLS_DIRECTORY / "conda/postgresql"
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]

HUB_REPOSITORY = "localhost/a2a-hub"
PAUSE_IMAGE = "localhost/pause:test"
POSTGRES_IMAGE = "localhost/postgres:test"
# Redis, MinIO and curl.
PROGRAMS_IMAGE = "localhost/programs:test"

BASE_FILES = {
    "/etc/passwd": "nonroot:x:65532:65532::/:/sbin/nologin\npostgres:x:70:70::/:/sbin/nologin\n",
    "/etc/nsswitch.conf": "passwd: files\nhosts: files dns\n",
    "/etc/ssl/certs/ca-certificates.crt": Path("/etc/ssl/certs/ca-certificates.crt"),
}
# Implements the variables of the official image that the chart sets.
POSTGRES_ENTRY_POINT = """#!/bin/sh
set -eu
if [ ! -e "$PGDATA/PG_VERSION" ]; then
  echo "$POSTGRES_PASSWORD" >/tmp/password
  initdb --username="$POSTGRES_USER" --pwfile=/tmp/password $POSTGRES_INITDB_ARGS
  echo "host all all all scram-sha-256" >>"$PGDATA/pg_hba.conf"
  echo "CREATE DATABASE $POSTGRES_DB" | postgres --single postgres
fi
/bin/busybox chmod 700 "$PGDATA"
exec postgres -c 'listen_addresses=*' -c unix_socket_directories=/var/run/postgresql "$@"
"""

# A file's content, or the local file that has it, by path in the image.
Files = dict[str, str | Path]


def collect_libraries(programs: Iterable[Path]) -> Files:
    # ldd exits with 1 if a program is statically linked.
    ldd_output = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    return {library: Path(library) for library in re.findall(r"(/\S+) \(0x", ldd_output)}


def collect_programs(*programs: Path) -> Files:
    resolved_programs = [program.resolve() for program in programs]
    return {f"/usr/local/bin/{program.name}": program for program in programs} | collect_libraries(resolved_programs)


def add_file(archive: tarfile.TarFile, name: str, content: bytes) -> None:
    member = tarfile.TarInfo(name)
    member.size, member.mode = len(content), 0o755
    archive.addfile(member, io.BytesIO(content))


def build_archive(tags: list[str], files: Files, entry_point: list[str], search_path: str = "/usr/local/bin") -> bytes:
    """Returns an image with one layer. containerd creates the files' parent directories."""
    layer_buffer, archive_buffer = io.BytesIO(), io.BytesIO()
    with tarfile.open(fileobj=layer_buffer, mode="w") as layer:
        for path, source in (BASE_FILES | files).items():
            add_file(layer, path.lstrip("/"), source.read_bytes() if isinstance(source, Path) else source.encode())
    config = {
        "architecture": ARCHITECTURE,
        "os": "linux",
        "config": {"User": "65532:65532", "Entrypoint": entry_point, "Env": [f"PATH={search_path}"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer_buffer.getvalue()).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": tags, "Layers": ["layer.tar"]}]
    with tarfile.open(fileobj=archive_buffer, mode="w") as archive:
        add_file(archive, "layer.tar", layer_buffer.getvalue())
        add_file(archive, "config.json", json.dumps(config).encode())
        add_file(archive, "manifest.json", json.dumps(manifest).encode())
    return archive_buffer.getvalue()


def build_hub_archive(binary_directory: Path, *tags: str) -> bytes:
    """Like deploy/Dockerfile's image, it has no shell."""
    files = collect_programs(binary_directory / "a2a-hub")
    return build_archive([f"{HUB_REPOSITORY}:{tag}" for tag in tags], files, ["a2a-hub"])


def build_support_archives() -> Iterable[bytes]:
    busybox = next(TOOLS_DIRECTORY.glob("debian/**/bin/busybox"))
    yield build_archive([PAUSE_IMAGE], {"/bin/sleep": busybox}, ["/bin/sleep", "inf"])
    yield build_archive([PROGRAMS_IMAGE], collect_programs(*map(find_program, ("redis-server", "minio", "curl"))), [])

    # conda writes the prefix into the binaries, so the files keep their paths.
    programs = [POSTGRES_PREFIX / "bin" / name for name in ("postgres", "initdb", "pg_isready", "psql")]
    programs += [POSTGRES_PREFIX / "lib" / name for name in ("plpgsql.so", "dict_snowball.so")]
    data_files = [path for path in (POSTGRES_PREFIX / "share").rglob("*") if path.is_file() and "man" not in path.parts]
    files = {str(path): path for path in programs + data_files} | collect_libraries(programs)
    files |= {"/bin/sh": busybox, "/bin/busybox": busybox, "/entry-point": POSTGRES_ENTRY_POINT}
    yield build_archive([POSTGRES_IMAGE], files, ["/entry-point"], str(POSTGRES_PREFIX / "bin"))
