"""Small inputs for the selector: datasets with a pedestrian here and there, and streams with a chosen signal."""

from support.synthetic import write_json, write_route

from curation.sources.recording import Actor, Frame
from routestore import manifest
from routewarden.config import load_curation

WALKER = Actor(7, "walker", (12.0, 0.0, 0.0), (0.3, 0.3, 0.9), 1.5, 0.0)


def settings(**select):
    """Keys are those of [select], with two underscores for a dot."""
    return load_curation(None, (), {f"select.{key.replace('__', '.')}": value for key, value in select.items()})


def add_route(root, name, frames, *, walker_at=None, split="training", seed=0, sealed=True):
    """Another tool's route in our layout. `sealed` gives it a manifest, as `import` would."""
    folder = root / f"data/simlingo/run/routes_{split}/Town01_Repetition0" / name
    write_route(folder, frames, ours=False, seed=seed, brightness=0.5 + seed % 7 / 10)
    if walker_at is not None:
        walker = {
            "class": "walker",
            "id": 7,
            "position": [10, -2.2, 0],
            "extent": [0.3, 0.3, 0.9],
            "yaw": 1,
            "speed": 0,
        }
        for index in range(walker_at, walker_at + 3):
            write_json(folder / f"boxes/{index:04}.json.gz", [{"class": "ego_car"}, walker])
    if sealed:
        (folder / manifest.MANIFEST_FILE).write_bytes(manifest.encode(folder))
    return folder


def stream(selector, length, *, walkers=(), speed=6.0, size=None, name="drive"):
    """Pushes frames whose payload is their number, and returns the clips."""
    selector.begin(name)
    clips = []
    for index in range(length):
        frame = Frame(index=index, speed_mps=speed, actors=(WALKER,) * (index in walkers))
        clips += selector.push(frame, payload=index, size=size)
    return clips + selector.end()


def spans(clips):
    return [(clip.first_frame, clip.last_frame) for clip in clips]
