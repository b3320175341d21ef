"""The user's own model, as an ONNX file or a Python callable, and what its outputs mean."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from msgspec import Struct

from curation.onnx_models import open_model
from curation.select.packing import Floats
from curation.select.settings import OnnxSettings, SelectSettings
from curation.sources.recording import Frame
from routestore import user_code
from routestore.errors import InputError
from routestore.frames.decoding import Pixels

Model = Callable[[Frame, Pixels | None], Mapping[str, Any] | None]

OUTPUTS = ("uncertainty", "logits", "probabilities", "members", "embedding", "labels")
MAX_EMBEDDING = 4096
_TOP_CLASSES = 3


class ModelOutput(Struct, frozen=True, array_like=True):
    """What a model makes of one frame. The uncertainty is on the model's own scale."""

    uncertainty: float | None = None
    embedding: Floats | None = None
    prediction: dict[str, float] = {}


class OnnxModel:
    """Takes one picture as float32 of 1 x 3 x height x width."""

    def __init__(self, path: Path, settings: OnnxSettings) -> None:
        self._path, self._settings = path, settings
        self._session = open_model(path)
        inputs, names = self._session.get_inputs(), [output.name for output in self._session.get_outputs()]
        self._input = inputs[0] if len(inputs) == 1 else None
        if self._input is None or len(self._input.shape) != 4 or self._input.type != "tensor(float)":
            raise InputError(
                f"{path} must take one picture, as float32 of 1 x 3 x height x width. Wrap another model in a callable."
            )
        meanings = {name: name for name in OUTPUTS[:-1]} | {settings.logits: "logits", settings.embedding: "embedding"}
        self._outputs = {name: meanings[name] for name in names if name in meanings}
        if not self._outputs:
            raise InputError(
                f"{path} has the outputs {', '.join(names)}. Name one in select.onnx.logits or select.onnx.embedding."
            )

    def __reduce__(self) -> tuple[type["OnnxModel"], tuple[Path, OnnxSettings]]:
        return OnnxModel, (self._path, self._settings)

    def __call__(self, frame: Frame, pixels: Pixels | None) -> Mapping[str, Any] | None:
        if pixels is None or self._input is None:
            return None
        sides = zip(self._input.shape[2:], pixels.shape, strict=False)
        height, width = (wanted if isinstance(wanted, int) else given for wanted, given in sides)
        colours = (cv2.resize(pixels, (width, height)) / 255 - self._settings.mean) / self._settings.std
        batch = colours.transpose(2, 0, 1)[None].astype(np.float32)
        outputs = self._session.run(list(self._outputs), {self._input.name: batch})
        return {
            meaning: output[0] if output.ndim and len(output) == 1 else output
            for meaning, output in zip(self._outputs.values(), outputs, strict=True)
        }


def load(settings: SelectSettings) -> Model | None:
    """The model that `select.model` names, if any."""
    if not (name := settings.model):
        return None
    if name.endswith(".onnx"):
        return OnnxModel(Path(name), settings.onnx)
    model = user_code.load("select.model", name, noun="model", forms="model.onnx, file.py:name or module:name")
    if not callable(model):
        raise InputError(f"select.model = {name!r} is not callable. Name a function of (frame, picture).")
    return model


def _numbers(outputs: Mapping[str, Any], key: str) -> Floats:
    array = np.atleast_1d(np.asarray(outputs[key], np.float32))
    if not array.size or not np.isfinite(array).all():
        raise ValueError(f"its {key} is empty or not finite")
    return array


def _classes(outputs: Mapping[str, Any]) -> Floats | None:
    """Probabilities, with a row for each class and a column for each pixel or query."""
    if "logits" in outputs:
        logits = _numbers(outputs, "logits")
        weights = np.exp(logits - logits.max(axis=0))
    elif "probabilities" in outputs:
        weights = _numbers(outputs, "probabilities")
    else:
        return None
    if len(weights) < 2 or weights.min() < 0 or not weights.sum(axis=0).all():
        raise ValueError("it must give two classes or more along the first axis, and no negative probability")
    return np.asarray(weights / weights.sum(axis=0), np.float32).reshape(len(weights), -1)


def _interpret(outputs: Mapping[str, Any]) -> ModelOutput:
    if not isinstance(outputs, Mapping) or not outputs or outputs.keys() - set(OUTPUTS):
        raise ValueError(f"it must return None, or a dict with keys among {', '.join(OUTPUTS)}")
    uncertainty, embedding, prediction = None, None, {}
    if (classes := _classes(outputs)) is not None:
        uncertainty = float(-(classes * np.log(classes + 1e-30)).sum(axis=0).mean() / math.log(len(classes)))
        mean = classes.mean(axis=1)
        prediction = {f"class_{number}": float(mean[number]) for number in np.argsort(-mean)[:_TOP_CLASSES]}
    if "members" in outputs:
        uncertainty = float(np.sqrt(_numbers(outputs, "members").var(axis=0).mean()))
    if "uncertainty" in outputs:
        uncertainty = float(_numbers(outputs, "uncertainty").mean())
    if "embedding" in outputs:
        channels = _numbers(outputs, "embedding")
        if len(channels) > MAX_EMBEDDING:
            raise ValueError(f"its embedding has {len(channels)} entries, and the limit is {MAX_EMBEDDING}")
        embedding = channels.reshape(len(channels), -1).mean(axis=1)
    if "labels" in outputs:
        prediction = {str(label): float(score) for label, score in outputs["labels"].items()}
        if not all(map(math.isfinite, prediction.values())):
            raise ValueError("a score among its labels is not finite")
    return ModelOutput(uncertainty, embedding, prediction)


def read(model: Model, frame: Frame, pixels: Pixels | None) -> ModelOutput:
    try:
        outputs = model(frame, pixels)
        return ModelOutput() if outputs is None else _interpret(outputs)
    except Exception as error:  # the user's code may raise anything
        raise InputError(
            f"The model failed on frame {frame.index}: {type(error).__name__}: {error}. "
            "docs/select.md says what it is given and must return."
        ) from error
