"""Credentials on disk: one 0600 file per hub and owner, shared safely between processes."""

import hashlib
import json
import os
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import quote

from filelock import AsyncFileLock

from .model import Json

DEFAULT_DIRECTORY = ".tokens"

_HUB_DIGEST_LENGTH = 12
# The patterns are narrower than `*`, because `token_dir` may also contain the user's own files.
_FILE_PATTERNS = [f"*.{'[0-9a-f]' * _HUB_DIGEST_LENGTH}.{suffix}" for suffix in ("json", "lock", "*.tmp")]


@dataclass(frozen=True)
class Token:
    """`renew_at` and `expires_at` are epoch seconds on the local clock."""

    value: str = field(repr=False)
    renew_at: float
    expires_at: float


@dataclass(frozen=True)
class RegistrationAttempt:
    """A registration whose response is not stored yet. An identical request returns the same response."""

    key: str = field(repr=False)
    body: Json
    as_owner: bool


@dataclass
class TenantCredentials:
    user_token: str | None = field(default=None, repr=False)
    tokens: dict[str, Token] = field(default_factory=dict)
    attempts: dict[str, RegistrationAttempt] = field(default_factory=dict)


class TokenStore:
    def __init__(self, directory: Path, hub_url: str, owner: str) -> None:
        hub_digest = hashlib.sha256(hub_url.encode()).hexdigest()[:_HUB_DIGEST_LENGTH]
        self._path = directory.absolute() / f"{quote(owner.lower(), safe='@+')}.{hub_digest}.json"

    @asynccontextmanager
    async def lock_credentials(self) -> AsyncIterator[TenantCredentials]:
        """Yields the stored credentials, and holds an exclusive file lock until the block exits."""
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._exclude_from_git()
        # Lock attempts are non-blocking. With `run_in_executor=False`, a cancelled wait cannot acquire the lock.
        async with AsyncFileLock(self._path.with_suffix(".lock"), mode=0o600, run_in_executor=False):
            yield self._read_credentials()

    def is_credential_file(self, path: Path) -> bool:
        """Returns whether `path` resolves to a credential file of any hub and owner.

        The file must be in this store's `directory` or in a directory named `DEFAULT_DIRECTORY`.
        """
        resolved_path = path.resolve()
        is_in_store = (
            resolved_path.parent.name == DEFAULT_DIRECTORY or resolved_path.parent == self._path.parent.resolve()
        )
        return is_in_store and any(fnmatchcase(resolved_path.name, pattern) for pattern in _FILE_PATTERNS)

    def _exclude_from_git(self) -> None:
        """Adds the missing patterns to the directory's .gitignore. A new .gitignore also excludes itself."""
        path = self._path.with_name(".gitignore")
        patterns = [f"/{pattern}" for pattern in _FILE_PATTERNS]
        try:
            existing_text = path.read_text(errors="replace")
        except FileNotFoundError:
            existing_text = ""
            patterns.append("/.gitignore")
        if missing_patterns := [pattern for pattern in patterns if pattern not in existing_text.splitlines()]:
            separator = "\n" if existing_text and not existing_text.endswith("\n") else ""
            with open(path, "a", opener=lambda name, flags: os.open(name, flags, 0o600)) as gitignore:
                gitignore.write(separator + "".join(f"{pattern}\n" for pattern in missing_patterns))

    def _read_credentials(self) -> TenantCredentials:
        try:
            stored_fields = json.loads(self._path.read_bytes())
        except FileNotFoundError:
            return TenantCredentials()
        return TenantCredentials(
            stored_fields["user_token"],
            {store_key: Token(**token) for store_key, token in stored_fields["tokens"].items()},
            {store_key: RegistrationAttempt(**attempt) for store_key, attempt in stored_fields["attempts"].items()},
        )

    def save_credentials(self, credentials: TenantCredentials) -> None:
        """Atomically replaces the credential file with `credentials`. Call it inside `lock_credentials`."""
        directory, prefix = self._path.parent, f"{self._path.stem}."
        with tempfile.NamedTemporaryFile(
            "w", prefix=prefix, suffix=".tmp", dir=directory, delete=False
        ) as temporary_file:
            json.dump(asdict(credentials), temporary_file)
            temporary_file.flush()
            os.fsync(temporary_file.fileno())
        Path(temporary_file.name).replace(self._path)
