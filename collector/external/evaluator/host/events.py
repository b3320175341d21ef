"""What the evaluator's process tells the collector: JSON lines in a file, so that no process ever waits for another."""

from __future__ import annotations

import json
import os


class Events:
    def __init__(self, path: str) -> None:
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)

    def send(self, event: str, **fields: object) -> None:
        os.write(self._descriptor, json.dumps({"event": event, **fields}).encode() + b"\n")

    def close(self) -> None:
        os.close(self._descriptor)
