import json
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support.bags import MS, T0, Cleaned, builder, picture, scene, write_mcap

from curation.clean.privacy.screening import PictureScreener
from curation.clean.settings import PrivacySettings
from routestore.errors import InputError

VIN = "1HGCM82633A004352"


def test_a_picture_loses_its_metadata_and_keeps_its_pixels(tmp_path):
    message = picture(builder(), T0, scene())
    plain, exif = message.data.tobytes(), b"Exif\0\0" + VIN.encode()
    tagged = plain[:2] + b"\xff\xe1" + (len(exif) + 2).to_bytes(2, "big") + exif + plain[2:] + VIN.encode()
    message.data = np.frombuffer(tagged, np.uint8)
    cleaned = Cleaned(
        [write_mcap(tmp_path / "bag.mcap", [(T0, "/camera", message)])], tmp_path / "out", privacy={"pictures": "all"}
    )
    assert VIN not in cleaned.everything()
    written = cv2.imread(str(cleaned.folder / "media/camera/000000.jpg"))
    assert np.array_equal(written, cv2.imdecode(np.frombuffer(plain, np.uint8), cv2.IMREAD_COLOR))


def detail(pixels):
    return cv2.Laplacian(cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY), cv2.CV_64F).var()


def noisy_bag(folder):
    noise = np.random.default_rng(0).integers(0, 255, (96, 160, 3), np.uint8)
    return write_mcap(
        folder / "bag.mcap",
        [(t, "/camera", picture(builder(), t, noise, raw=True)) for t in (T0, T0 + 100 * MS, T0 + 200 * MS)],
    )


def test_given_boxes_are_blurred_and_other_pictures_stay_out(tmp_path):
    lines = [
        {"stamp_ns": T0, "boxes": [[20, 10, 60, 50]]},
        {"stamp_ns": T0 + 100 * MS, "boxes": [], "screened": ["faces"]},
    ]
    (boxes := tmp_path / "boxes.jsonl").write_text("\n".join(json.dumps({"topic": "/camera"} | line) for line in lines))
    cleaned = Cleaned([noisy_bag(tmp_path)], tmp_path / "out", privacy={"boxes": str(boxes)})
    [file] = cleaned.folder.glob("media/camera/*")
    written = cv2.imread(str(file))
    assert detail(written[10:50, 20:60]) < detail(written[:, 100:]) / 500
    assert cleaned.table("streams/camera")["screened"] == ["faces+plates", None, None]
    boxes.write_text('\n{"topic": "/camera", "stamp_ns": 1, "boxes": [[50, 50, 10, 10]]}')
    with pytest.raises(InputError, match=r"line 2.*left, top, right, bottom"):
        Cleaned([tmp_path / "bag.mcap"], tmp_path / "other", privacy={"boxes": str(boxes)})


def test_boxes_that_blur_nothing_are_named(tmp_path):
    lines = [
        {"topic": "Camera", "stamp_ns": T0, "boxes": [[150, 80, 200, 120]]},
        {"topic": "/camera", "stamp_ns": T0 + 100 * MS, "boxes": [[20, 10, 60, 50], [410, 220, 470, 300]]},
        {"topic": "/camera", "stamp_ns": T0 // MS + 200, "boxes": [[20, 10, 60, 50]]},
    ]
    (boxes := tmp_path / "boxes.jsonl").write_text("\n".join(map(json.dumps, lines)))
    cleaned = Cleaned([noisy_bag(tmp_path)], tmp_path / "out", privacy={"boxes": str(boxes)})
    assert cleaned.table("streams/camera")["file"] == ["000000.png", None, None]
    assert any("line 2: a box lies outside the picture" in finding for finding in cleaned.bag.findings)
    assert "line 3: no picture has that topic and stamp" in cleaned.report.findings[0]


def fixed_detector(path, output):
    """Takes 320 x 320 pixels, and always finds the same."""
    node = helper.make_node("Constant", [], ["found"], value=numpy_helper.from_array(np.float32(output)))
    ends = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
        for name, shape in (("images", [1, 3, 320, 320]), ("found", np.shape(output)))
    ]
    onnx.save(
        helper.make_model(
            helper.make_graph([node], "fixed", *ends), ir_version=8, opset_imports=[helper.make_opsetid("", 13)]
        ),
        path,
    )
    return str(path)


def test_detectors_blur_and_the_report_says_what_they_looked_for(tmp_path):
    grid = np.zeros((1, 5, 10))
    grid[0, :, 3] = 240, 100, 60, 60, 0.9
    faces, plates = (
        fixed_detector(tmp_path / "f.onnx", [[[20, 20, 100, 100, 0.9, 0]]]),
        fixed_detector(tmp_path / "p.onnx", grid),
    )
    bag = noisy_bag(tmp_path)
    both = Cleaned([bag], tmp_path / "both", privacy={"face_model": faces, "plate_model": plates})
    written = cv2.imread(str(both.folder / "media/camera/000002.png"))
    assert max(detail(written[10:50, 10:50]), detail(written[35:65, 105:135])) < detail(written[75:]) / 500
    with pytest.raises(InputError, match="Nothing screens the pictures for plates"):
        Cleaned([bag], tmp_path / "faces", privacy={"face_model": faces})
    only = Cleaned([bag], tmp_path / "faces", privacy={"face_model": faces, "pictures": "faces"})
    assert "Pictures written WITHOUT screening for plates, as asked: 3." in only.report.privacy
    with pytest.raises(InputError, match="cannot be used as a detector"):
        PictureScreener(
            PrivacySettings(pictures="faces", face_model=fixed_detector(tmp_path / "classes.onnx", np.zeros((1, 1000))))
        )


@pytest.mark.slow
def test_a_real_face_detector_hides_a_real_face(tmp_path):
    deface, matplotlib = (Path(find_spec(name).origin).parent for name in ("deface", "matplotlib"))
    portrait = cv2.resize(cv2.imread(str(matplotlib / "mpl-data/sample_data/grace_hopper.jpg")), (256, 300))
    street = scene(size=(1000, 500))
    street[100:400, 600:856] = portrait
    privacy = {"face_model": str(deface / "centerface.onnx"), "pictures": "faces"}
    entries = [(T0, topic, picture(builder(), T0, street, raw)) for topic, raw in (("/raw", True), ("/jpeg", False))]
    cleaned = Cleaned([write_mcap(tmp_path / "bag.mcap", entries)], tmp_path / "out", privacy=privacy)
    detector, face = PictureScreener(PrivacySettings(**privacy, min_score=0.6)), np.s_[170:260, 690:770]
    assert len(detector.boxes("", 0, street))
    for name in ("raw", "jpeg"):
        written = cv2.imread(str(next(cleaned.folder.glob(f"media/{name}/000000.*"))))
        assert not len(detector.boxes("", 0, written))
        assert detail(written[face]) < detail(street[face]) / 50
        assert cv2.absdiff(written[:, :550], street[:, :550]).mean() < 2
