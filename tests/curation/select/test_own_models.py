import math
from importlib.resources import files
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from support.selecting import add_route, settings

from curation.select import models, pictures
from curation.select.command import select
from curation.select.history import History
from curation.select.stream import Selector
from curation.sources.recording import Frame
from routestore.errors import InputError

FRAME = Frame(index=3)


class Graph:
    def __init__(self, weights):
        self.weights, self.nodes = weights, []

    def add(self, operator, *inputs, name=None, **attributes):
        name = name or f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def save(self, path, features, side, outputs=("logits", "embedding")):
        """Ends it with a pooled embedding and a linear classifier."""
        embedding = self.add("Flatten", self.add("GlobalAveragePool", features), name=outputs[1])
        self.add("Gemm", embedding, "fc.weight", "fc.bias", transB=1, name=outputs[0])
        graph = helper.make_graph(
            self.nodes,
            "test",
            [helper.make_tensor_value_info("picture", TensorProto.FLOAT, [1, 3, side, side])],
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
            [numpy_helper.from_array(array, name) for name, array in self.weights.items() if array.ndim],
        )
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
        return str(path)


def colour_classifier(path, **options):
    weights = {"fc.weight": 5 * np.eye(3, dtype=np.float32), "fc.bias": np.zeros(3, np.float32)}
    return Graph(weights).save(path, "picture", 16, **options)


def read(outputs):
    return models.read(lambda frame, picture: outputs, FRAME, None)


def test_entropy_is_a_share_of_its_maximum_whatever_the_number_of_classes():
    assert [read({"logits": np.full(count, 500.0)}).uncertainty for count in (2, 1000)] == pytest.approx([1, 1], 1e-4)
    assert read({"probabilities": [1, 0, 0]}).uncertainty == pytest.approx(0)
    assert read({"probabilities": [[1, 0.5], [0, 0.5]]}).uncertainty == pytest.approx(0.5)


def test_an_ensembles_uncertainty_is_the_spread_of_its_members():
    assert read({"members": [[1, 5], [3, 5]]}).uncertainty == pytest.approx(math.sqrt(0.5))


@pytest.mark.parametrize(
    "outputs", [0.5, {}, {"logit": [1, 2]}, {"logits": [1]}, {"uncertainty": math.nan}, {"embedding": np.zeros(5000)}]
)
def test_an_output_without_meaning_is_refused(outputs):
    with pytest.raises(InputError, match="The model failed on frame 3"):
        read(outputs)


def test_an_onnx_model_is_fed_rgb_and_read_by_the_names_given(tmp_path):
    path = colour_classifier(tmp_path / "m.onnx", outputs=("scores", "pooled"))
    with pytest.raises(InputError, match="has the outputs scores, pooled"):
        models.load(settings(model=path).select)
    model = models.load(settings(model=path, onnx__logits="scores", onnx__embedding="pooled").select)
    red = pictures.jpeg(np.full((32, 64, 3), (255, 0, 0), np.uint8), 95)
    reading = models.read(model, FRAME, pictures.load(red, 256))
    assert reading.prediction["class_0"] > 0.99
    assert reading.embedding == pytest.approx([2.25, -2.04, -1.8], abs=0.05)
    assert models.read(model, FRAME, None).uncertainty is None


def test_the_command_runs_an_onnx_model_in_several_processes_and_a_callable_from_a_file(tmp_path_factory):
    place = tmp_path_factory.mktemp("place")
    for seed in range(2):
        add_route(place / "src", f"Town01_Rep0_{seed}", 40, seed=seed)
    (place / "mine.py").write_text(
        "def look(frame, picture):\n    return {'uncertainty': frame.index == 30, 'labels': {'cone': 0.75}}\n"
    )
    for model, label in ((colour_classifier(place / "m.onnx"), "class_0"), (f"{place}/mine.py:look", "cone")):
        selection = select(place / "src", place / "out", settings(model=model, keep=0.4, cold_floor=0), jobs=2)
        assert label in (place / "out/queue.json").read_text()
    assert selection.clips[0].peak_frame == 30


@pytest.mark.parametrize("name", ["model", "missing.onnx", "missing.py:f", "math:nothing", "math:pi"])
def test_a_model_that_cannot_be_loaded_is_named(name):
    with pytest.raises(InputError, match=name):
        models.load(settings(model=name).select)


def resnet18(path):
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    graph = Graph(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors", local_files_only=True)))

    def convolve(value, layer, norm, stride=1):
        pad = graph.weights[f"{layer}.weight"].shape[-1] // 2
        value = graph.add("Conv", value, f"{layer}.weight", strides=[stride] * 2, pads=[pad] * 4)
        parts = (f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var"))
        return graph.add("BatchNormalization", value, *parts)

    value = graph.add("Relu", convolve("picture", "conv1", "bn1", 2))
    value = graph.add("MaxPool", value, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{stage}.{number}" for stage in range(1, 5) for number in range(2)):
        halves = f"{block}.downsample.0.weight" in graph.weights
        inner = graph.add("Relu", convolve(value, f"{block}.conv1", f"{block}.bn1", 1 + halves))
        around = convolve(value, f"{block}.downsample.0", f"{block}.downsample.1", 2) if halves else value
        value = graph.add("Relu", graph.add("Add", convolve(inner, f"{block}.conv2", f"{block}.bn2"), around))
    return graph.save(path, value, 224)


@pytest.mark.slow
def test_a_pretrained_resnet_finds_a_photograph_novel_among_drawings(tmp_path_factory):
    place = tmp_path_factory.mktemp("place")
    routes = [add_route(place / "src", f"Town01_Rep0_{seed}", 50, seed=seed) for seed in range(3)]
    chosen = settings(model=resnet18(place / "resnet18.onnx"), keep=0.5)
    assert select(place / "src", place / "out", chosen, jobs=1).clips
    selector = Selector(chosen, History.load(place / "out"))
    assert not selector.recalibrated
    drawing, flower = (
        selector.observer.observe(FRAME, picture, "")
        for picture in (routes[0] / "rgb/0020.jpg", Path(files("sklearn.datasets.images") / "flower.jpg"))
    )
    assert flower.reading.embedding.shape == (512,)
    assert flower.reading.uncertainty < drawing.reading.uncertainty
    assert selector.scorer.score(flower).signals.novelty > 0.9 > selector.scorer.score(drawing).signals.novelty
