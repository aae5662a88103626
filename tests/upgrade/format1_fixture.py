"""Loads the format 1 fixture into the stores of a hub and into client directories."""

import hashlib
import json
import shutil
from pathlib import Path

import psycopg

from harness import Hub, Hubctl, Stores

FIXTURE_DIRECTORY = Path(__file__).with_name("format1")
PUBLIC_URL = "https://hub.example.com"


def read_manifest() -> dict:
    """Returns the credentials, ids and file contents that clients held when the fixture was recorded."""
    return json.loads((FIXTURE_DIRECTORY / "manifest.json").read_text())


def read_responses() -> list[dict]:
    return [json.loads(line) for line in (FIXTURE_DIRECTORY / "responses.jsonl").read_text().splitlines()]


def read_secrets(data_directory: Path = FIXTURE_DIRECTORY / "up") -> dict[str, str]:
    return dict(line.split("=", 1) for line in (data_directory / "secrets.env").read_text().splitlines())


def copy_directory(name: str, destination: Path) -> None:
    """The copies get the current modification time, because hubctl deletes old mappings and workspaces."""
    shutil.copytree(FIXTURE_DIRECTORY / name, destination, copy_function=shutil.copyfile)


def load_database(database_url: str) -> None:
    with psycopg.connect(database_url) as connection:
        connection.execute((FIXTURE_DIRECTORY / "database.sql").read_bytes())
        # Webhook retries were scheduled on the recording's clock, which is in the future. This makes them due.
        connection.execute("UPDATE router.push SET due_at = 0")


def load_bucket(stores: Stores, bucket: str) -> None:
    s3 = stores.create_s3_client()
    s3.create_bucket(Bucket=bucket)
    for path in (FIXTURE_DIRECTORY / "up/files/a2a-hub").iterdir():
        s3.put_object(Bucket=bucket, Key=path.name, Body=path.read_bytes())


def load_hubctl_state(hubctl: Hubctl, hub: Hub) -> None:
    """`credentials.json` is keyed by hub URL, so the recorded URL is replaced with `hub.url`."""
    copy_directory("hubctl/home", hubctl.home)
    copy_directory("hubctl/home-workspaces", hubctl.home.with_name("home-workspaces"))
    path = hubctl.home / "credentials.json"
    path.write_text(path.read_text().replace(read_manifest()["hub_url"], hub.url))


def load_sdk_tokens(token_directory: Path, hub: Hub) -> None:
    """The SDK's file names contain a digest of the hub URL, which is replaced with the digest of `hub.url`."""
    old_digest, new_digest = (
        hashlib.sha256(url.encode()).hexdigest()[:12] for url in (read_manifest()["hub_url"], hub.url)
    )
    copy_directory("sdk_tokens", token_directory)
    for path in list(token_directory.iterdir()):
        path.rename(path.with_name(path.name.replace(old_digest, new_digest)))
