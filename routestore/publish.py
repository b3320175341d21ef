"""The one way into data/ and rejected/: manifest, sync, rename."""

from pathlib import Path

from routestore import files, manifest


def publish(staged: Path, destination: Path) -> bool:
    """Returns False, leaving `staged` where it is, if another writer has published that route already."""
    (staged / manifest.MANIFEST_FILE).unlink(missing_ok=True)  # it may be a hard link into an imported tree
    (staged / manifest.MANIFEST_FILE).write_bytes(manifest.encode(staged))
    destination.parent.mkdir(parents=True, exist_ok=True)
    return files.move_into_place(staged, destination)
