"""The HTML around every report. Data travels as JSON and reaches the document only as text nodes, never as markup."""

import base64
import hashlib
import json
from importlib.resources import files
from string import Template
from typing import Any

import msgspec


def _asset(name: str, package: str = "routestore.display") -> str:
    return files(package).joinpath(name).read_text(encoding="utf-8")


def render(content: dict[str, Any], package: str) -> bytes:
    """That package's page.js draws `content`, which it finds in `data`, with the help of charts.js."""
    script = _asset("charts.js") + _asset("page.js", package)
    data = json.dumps(content, default=msgspec.structs.asdict, separators=(",", ":"), allow_nan=False)
    html = Template(_asset("page.html")).substitute(
        style=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=data.replace("<", "\\u003c"),
    )
    return html.encode()
