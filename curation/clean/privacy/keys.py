"""The secret behind the pseudonyms. It is no setting, has no default, and is never written under OUT."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from routestore.errors import InputError

VARIABLE = "ROUTEWARDEN_KEY"
MIN_BYTES = 16
MAX_BYTES = 4096


def _make(path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:  # mode 600
        draft.write(secrets.token_hex(32) + "\n")
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileExistsError):  # of two first runs at once, one key wins
            os.link(draft.name, path)


def file_of(key_file: str) -> Path | None:
    """None if the key is in the environment."""
    if key_file:
        return Path(key_file).absolute()
    if os.environ.get(VARIABLE):
        return None
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "routewarden", "pseudonym.key")


def read(path: Path | None) -> bytes:
    """`path` is what `file_of` gave. Raises OSError."""
    if path is None:
        return os.fsencode(os.environ.get(VARIABLE, "")).strip()
    with path.open("rb") as file:
        return file.read(MAX_BYTES).strip()


def load(key_file: str, out: Path) -> bytes:
    path = file_of(key_file)
    remedy = f"Set clean.privacy.key_file to a file of random bytes outside the output, or set ${VARIABLE}."
    if path and path.resolve().is_relative_to(out.resolve()):
        raise InputError(f"The key {path} would be inside the output. {remedy}")
    try:
        if path and not key_file and not path.exists():
            _make(path)
        key = read(path)
    except OSError as error:
        raise InputError(f"The key {path}: {error.strerror}. {remedy}") from error
    if len(key) < MIN_BYTES:
        origin = path or f"${VARIABLE}"
        raise InputError(f"The key in {origin} has under {MIN_BYTES} bytes. Make one with `openssl rand -hex 32`.")
    return key
