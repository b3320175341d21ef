"""Type-checks every Python example of README.md and docs/, as they are and as 0.2.0 had them. `make lint` runs this.

mypy runs in an empty folder, so it finds routewarden only as an installed package, as a user's mypy does.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from support.docs import RELEASES, ROOT, pages

EXAMPLE = re.compile(r"^```(?:python|py)\n(.*?)^```", re.MULTILINE | re.DOTALL)

# An untyped package would pass every example. mypy reports each of these lines if it finds no mistake in it.
MISTAKES = """
import routewarden

routewarden.run("out", count="two")  # type: ignore[arg-type]
routewarden.status("out").frame  # type: ignore[attr-defined]
routewarden.Decision(steer=0)  # type: ignore[call-arg]
routewarden.open("out")[0].measurement.sped  # type: ignore[attr-defined]
routewarden.no_such_name  # type: ignore[attr-defined]
"""


def main():
    files = {"mistakes.py": MISTAKES}
    for release in RELEASES:
        for page, text in pages(release).items():
            for example in EXAMPLE.finditer(text):
                lines_before = text.count("\n", 0, example.start(1))
                name = re.sub(r"\W", "_", f"{page}_{release}_{lines_before}")
                files[f"{name}.py"] = "\n" * lines_before + example[1]  # keeps the page's line numbers
    assert len(files) > 1, "no example was found"
    options = ["--config-file=", "--strict", "--allow-untyped-defs", f"--cache-dir={ROOT / '.mypy_cache' / 'docs'}"]
    with tempfile.TemporaryDirectory() as folder:
        for name, code in files.items():
            Path(folder, name).write_text(code)
        return subprocess.run([sys.executable, "-m", "mypy", *options, *files], cwd=folder, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
