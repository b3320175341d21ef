"""Heavy packages are extras. A missing one is a set-up error with a remedy, not a traceback."""

from importlib.util import find_spec

from routestore.errors import InputError

_MODULES = {
    "bags": ("rosbags", "pyarrow", "mcap", "mcap_protobuf", "av", "velodyne_decoder"),
    "onnx": ("onnxruntime",),
    "py123d": ("pyarrow",),
    "spark": ("pyspark",),
    "video": ("av",),
}


def missing(extra: str, purpose: str) -> str:
    """What is lacking and how to install it. Empty if `extra` is there."""
    if modules := [module for module in _MODULES[extra] if find_spec(module) is None]:
        return f'{purpose} needs {", ".join(modules)}. In your clone of routewarden, run: pip install ".[{extra}]"'
    return ""


def require(extra: str, purpose: str) -> None:
    """Call it before importing anything that needs `extra`."""
    if message := missing(extra, purpose):
        raise InputError(message)
