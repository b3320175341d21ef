"""Mends the files under state/ before a daemon starts. The caller holds the lock."""

from routestore import files
from routestore.layout import Layout

_FILE_SUFFIXES = (".json", ".jsonl", ".copy", ".prom", ".sh")


def repair_state(layout: Layout) -> list[str]:
    """Returns a warning for each file that it has written again from its copy."""
    warnings = []
    for path in [*layout.state.glob("*"), layout.events]:
        if path.suffix in _FILE_SUFFIXES and not path.is_char_device():  # a log may be linked to /dev/null
            files.move_away_unless_file(path)
    for copy in sorted(layout.state.glob("*.json.copy")):
        path = copy.with_suffix("")
        data = files.read_copy(path)
        if data is None:
            copy.unlink()
        elif not path.exists() or path.read_bytes() != data:
            files.replace(path, data)
            warnings.append(f"{path} was missing or damaged, and has been restored from its copy.")
    return warnings
