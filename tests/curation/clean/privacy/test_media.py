"""Pictures and sound inside other messages."""

import wave

import numpy as np
import pytest
from support.bags import (
    MS,
    T0,
    Cleaned,
    builder,
    cleaned,
    picture,
    scene,
    write_bag,
)


@pytest.mark.parametrize("pictures", ["screened", "all"])
def test_keep_lets_no_picture_through_inside_another_type(tmp_path, pictures):
    build = builder(Detection="float32 score\nsensor_msgs/CompressedImage[] crops")
    message = build.make("acme_msgs/Detection", score=0.5, crops=[picture(build, T0, scene())])
    done = cleaned(tmp_path, [(T0, "/seen", message)], build, privacy={"keep": ["*"], "pictures": pictures})
    table = done.table("streams/seen")
    assert (table["score"], "crops.data" in table) == ([0.5], pictures == "all")


def test_pcm_audio_becomes_a_wav_file(tmp_path):
    build = builder(
        AudioData="uint8[] data",
        AudioInfo="uint8 channels\nuint32 sample_rate\nstring sample_format\nstring coding_format",
    )
    info = build.make("acme_msgs/AudioInfo", channels=1, sample_rate=8000, sample_format="S16LE", coding_format="wave")
    chunks = [
        (T0 + n * 10 * MS, "/mic/audio", build.make("acme_msgs/AudioData", data=np.full(160, n, np.uint8)))
        for n in range(5)
    ]
    done = Cleaned(
        [write_bag(tmp_path / "bag", [(T0, "/mic/audio_info", info), *chunks], build=build)],
        tmp_path / "out",
        privacy={"audio": True},
    )
    with wave.open(str(done.folder / "media/mic_audio/audio.wav")) as file:
        assert (file.getframerate(), file.getnframes()) == (8000, 400)
