"""Opens a user's ONNX model."""

import os
from pathlib import Path
from typing import Any

from curation import extras
from routestore.errors import InputError


def open_model(path: Path) -> Any:
    """An `onnxruntime.InferenceSession` on one CPU thread: callers spread their work over processes."""
    extras.require("onnx", f"The model {path.name}")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    try:
        return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its errors have no other base in common
        raise InputError(f"{path} cannot be opened as an ONNX model: {error}") from error
