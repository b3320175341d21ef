"""The settings of `select`."""

from typing import Annotated, Literal

from msgspec import Meta

from routestore.settings import CODE, PATH, SettingsTable


class Weights(SettingsTable, frozen=True):
    """A moment's value is the sum of its signals by these weights, which count relative to each other."""

    uncertainty: Annotated[float, Meta(ge=0, le=1000, description="Weight of the model's uncertainty.")] = 0.4
    novelty: Annotated[float, Meta(ge=0, le=1000, description="Weight of the distance from what was trained on.")] = 0.2
    risk: Annotated[float, Meta(ge=0, le=1000, description="Weight of the risk rules.")] = 0.3
    drift: Annotated[float, Meta(ge=0, le=1000, description="Weight of a sustained shift from the reference.")] = 0.1


class Triggers(SettingsTable, frozen=True):
    """A signal that reaches its own threshold keeps a clip, whatever the sum. One above 1 never does."""

    uncertainty: Annotated[float, Meta(gt=0, le=1000, description="Threshold of uncertainty alone.")] = 0.97
    novelty: Annotated[float, Meta(gt=0, le=1000, description="Threshold of novelty alone.")] = 0.97
    risk: Annotated[float, Meta(gt=0, le=1000, description="Threshold of risk alone.")] = 0.7
    drift: Annotated[float, Meta(gt=0, le=1000, description="Threshold of drift alone.")] = 0.97


class OnnxSettings(SettingsTable, frozen=True):
    """How an ONNX model in `select.model` is fed and read."""

    mean: Annotated[
        tuple[float, float, float], Meta(description="Taken off red, green and blue, which run from 0 to 1.")
    ] = (0.485, 0.456, 0.406)
    std: Annotated[tuple[float, float, float], Meta(description="What they are then divided by.")] = (
        0.229,
        0.224,
        0.225,
    )
    logits: Annotated[str, Meta(description="The name of the output that holds class logits.")] = "logits"
    embedding: Annotated[str, Meta(description="The name of the output that holds the embedding.")] = "embedding"


class SampleSettings(SettingsTable, frozen=True):
    """How the single frames in `samples.json` are picked."""

    emphasis: Annotated[
        float, Meta(ge=0, le=1000, description="Where the signals are highest, samples are 1 + this times as dense.")
    ] = 1.0
    stretch_s: Annotated[
        float, Meta(ge=0, le=60, description="Each stretch this long gives its best-explained frames. 0 picks evenly.")
    ] = 5.0
    rounds: Annotated[
        int, Meta(ge=1, le=20, description="Rounds of picking. A model is fitted to the samples between two rounds.")
    ] = 3
    simlingo_data_path: Annotated[
        str,
        Meta(min_length=1, description="SimLingo's `data_path` for the dataset. The bucket's paths begin with it."),
    ] = "database/mine"


class SelectSettings(SettingsTable, frozen=True):
    """What `routewarden select` keeps."""

    keep: Annotated[float, Meta(gt=0, le=1, description="Share of the frames to keep. `--keep` sets this.")] = 0.1
    overrun: Annotated[
        float,
        Meta(ge=0, le=1, description="Added to that share, up to a fifth of it, for clips that pass a trigger alone."),
    ] = 0.02
    history: Annotated[
        tuple[str, ...],
        Meta(extra=PATH, description="Earlier outputs of `select`, or their history.zip. `--history` sets this."),
    ] = ()
    calibrate_on: Annotated[
        Literal["source", "reference"],
        Meta(description="Where the threshold is to keep that share: on SRC, or on the history's reference set."),
    ] = "source"
    model: Annotated[
        str,
        Meta(extra=CODE, description="Your model: `model.onnx`, `file.py:name` or `module:name`. `--model` sets this."),
    ] = ""
    picture_width_px: Annotated[
        int, Meta(ge=32, le=4096, description="Wider pictures are shrunk to this, for every model and in the history.")
    ] = 256
    rate_hz: Annotated[float, Meta(ge=0.1, le=100, description="How often a frame is scored.")] = 2.0
    before_s: Annotated[float, Meta(ge=0, le=600, description="A clip starts this long before the first sign.")] = 6.0
    after_s: Annotated[float, Meta(ge=1, le=600, description="A clip ends this long after it is confirmed.")] = 10.0
    confirm_s: Annotated[
        float, Meta(ge=0, le=600, description="How long a frozen buffer waits for the high threshold.")
    ] = 3.0
    freeze_ratio: Annotated[
        float, Meta(gt=0, le=1, description="The low thresholds, which freeze the buffer, as a share of the high ones.")
    ] = 0.7
    buffer_s: Annotated[float, Meta(ge=1, le=7200, description="The most time that the ring buffer holds.")] = 60.0
    buffer_mb: Annotated[float, Meta(gt=0, le=1e6, description="The most megabytes that it holds.")] = 512.0
    floor: Annotated[float, Meta(ge=0, le=1, description="Share of the budget that is drawn at random.")] = 0.075
    cold_floor: Annotated[float, Meta(ge=0, le=1, description="The same, while there is no history.")] = 0.2
    neighbours: Annotated[
        int, Meta(ge=1, le=100, description="Novelty is the mean distance to so many trained frames.")
    ] = 5
    drift_s: Annotated[float, Meta(ge=1, le=86_400, description="The time over which drift is averaged.")] = 20.0
    duplicate_distance: Annotated[
        float, Meta(ge=0, le=100, description="Clips and frames this near are duplicates. With 0, none is.")
    ] = 0.4
    label_budget: Annotated[int, Meta(ge=0, le=1_000_000, description="The most tasks in the labelling queue.")] = 200
    copy: Annotated[bool, Meta(description="Copy the frames rather than link them. `--copy` sets this.")] = False
    samples: SampleSettings = SampleSettings()
    weights: Weights = Weights()
    triggers: Triggers = Triggers()
    onnx: OnnxSettings = OnnxSettings()
