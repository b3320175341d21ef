"""Puts the panels together, and encodes them as H.264 in an MP4 file, which every common browser plays."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np

from curation import extras
from routestore import files, ownership
from routestore.errors import InputError
from routestore.frames.decoding import Pixels
from routestore.processes.parallel import Progress
from routewarden.view import above, cameras, dashboard, drawing
from routewarden.view.moment import FAULT, Moment
from routewarden.view.story import Story
from scoring.report.clips import ClipRequest

HELD_S = 1.5  # a drive often ends at its fault, which would then show for a single frame
CLIP_S = 10.0
CLIP_BEFORE_FAULT_S = 7.0
CLIP_BEFORE_SCENARIO_S = 2.0
MAX_SCENARIO_CLIP_S = 20.0
MAX_CLIP_HZ = 5
_MIN_HEIGHT = 576
_MAX_BANNERS = 3


def pictures(story: Story, frames: Iterable[int]) -> Iterator[Pixels]:
    """The frames of the video, as rows of red, green and blue."""
    grid = cameras.CameraGrid(story)
    height = max(grid.height + dashboard.HEIGHT, _MIN_HEIGHT)
    from_above, strip = above.ViewFromAbove(story, height), dashboard.Dashboard(story, cameras.WIDTH)
    for frame in frames:
        moment = Moment(story, frame)
        picture = drawing.blank(cameras.WIDTH + above.WIDTH, height, drawing.BACKGROUND)
        picture[: grid.height, : cameras.WIDTH] = grid.draw(moment)
        picture[-dashboard.HEIGHT :, : cameras.WIDTH] = strip.draw(moment)
        picture[:, cameras.WIDTH :] = from_above.draw(moment)
        for number, fault in enumerate(moment.faults[:_MAX_BANNERS]):
            cv2.rectangle(picture, (0, 0), (picture.shape[1] - 1, height - 1), FAULT, 8)
            drawing.text(picture, f"{fault.kind}: {fault.message}", (16, 54 + 28 * number), scale=0.6, on=(170, 20, 20))
        yield picture


def write(frames: Iterable[Pixels], rate_hz: int, out: Path, hold_last: bool) -> None:
    """`out` appears whole, by a rename."""
    import av

    with tempfile.TemporaryDirectory(prefix=".view-", dir=out.parent) as drafts:
        draft = Path(drafts, "video.mp4").absolute()  # FFmpeg would take `name:` at the start for a protocol
        with av.open(str(draft), "w", options={"movflags": "+faststart"}) as container:
            stream = container.add_stream("libx264", rate_hz, options={"preset": "veryfast", "crf": "23"})
            stream.pix_fmt, stream.gop_size = "yuv420p", 5 * rate_hz
            # OpenCV converts by BT.601, and a player assumes BT.709 at this size unless it is told.
            stream.codec_context.colorspace = av.video.reformatter.Colorspace.ITU601
            for number, picture in enumerate(frames):
                if not number:
                    stream.height, stream.width = picture.shape[:2]
                planes = np.asarray(cv2.cvtColor(picture, cv2.COLOR_RGB2YUV_I420), np.uint8)
                container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
            for _ in range(round(HELD_S * rate_hz) - 1 if hold_last else 0):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
            container.mux(stream.encode())
        files.sync(draft)
        draft.replace(out)


def encode(story: Story, frames: range, out: Path, progress: Progress | None = None) -> None:
    def counted() -> Iterator[Pixels]:
        for done, picture in enumerate(pictures(story, frames), 1):
            yield picture
            if progress:
                progress(done, len(frames))

    rate_hz = round(1 / (story.route.frame_s * frames.step))
    write(counted(), rate_hz, out, hold_last=bool(Moment(story, frames[-1]).faults))


def view(route: Path, out: Path, progress: Progress | None = None) -> Story:
    """Writes all of the route's folder as the new file `out`."""
    extras.require("video", "`view`")
    ownership.check_new_file(out, ".mp4", route)
    story = Story(route)
    out.parent.mkdir(parents=True, exist_ok=True)
    encode(story, range(len(story.labels)), out, progress)
    return story


def film(request: ClipRequest) -> bool:
    """A clip for the report. False if the drive has no frame to show, or has been deleted meanwhile."""
    try:
        story = Story(request.folder)
    except (InputError, FileNotFoundError):
        return False
    rate_hz, end = round(1 / story.route.frame_s), len(story.labels) - 1
    if request.span:
        first = max(0, min(request.span[0], end) - round(CLIP_BEFORE_SCENARIO_S * rate_hz))
        seconds = min(max((request.span[1] - first) / rate_hz + 1, CLIP_S), MAX_SCENARIO_CLIP_S)
    else:
        moments = [fault.frame for fault in story.faults if fault.kind == request.kind]
        first = max(0, min(moments, default=end) - round(CLIP_BEFORE_FAULT_S * rate_hz))
        seconds = CLIP_S
    last, step = min(first + round(seconds * rate_hz), end), max(1, rate_hz // MAX_CLIP_HZ)
    encode(story, range(first + (last - first) % step, last + 1, step), request.out)
    return True
