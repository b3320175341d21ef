"""Heavy packages are extras. A missing one is a set-up error with a remedy, not a traceback."""

from importlib.util import find_spec

from routestore.errors import InputError

_MODULES = {
    "bags": ("rosbags", "pyarrow", "mcap", "mcap_protobuf", "av", "velodyne_decoder"),
    "onnx": ("onnxruntime",),
    "spark": ("pyspark",),
}


def require(extra: str, purpose: str) -> None:
    """Call it before importing anything that needs `extra`."""
    if missing := [module for module in _MODULES[extra] if find_spec(module) is None]:
        raise InputError(
            f'{purpose} needs {", ".join(missing)}. In your clone of routewarden, run: pip install ".[{extra}]"'
        )
