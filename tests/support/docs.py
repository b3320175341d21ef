"""The README and the pages of docs/, as they are today and as each release had them."""

import tarfile
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
RELEASES = ("today", "0.2.0")


@cache
def pages(release):
    """Each page's text, by its path."""
    if release == "today":
        paths = (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), ROOT / "docs/example.toml")
        return {str(path.relative_to(ROOT)): path.read_text() for path in paths}
    with tarfile.open(ROOT / f"tests/stored/docs-{release}.tar.xz") as archive:
        return {member.name: archive.extractfile(member).read().decode() for member in archive}
