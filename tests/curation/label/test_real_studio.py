"""The round trip through a real Label Studio, from its own environment. Every annotation here is model-made."""

import base64
import os
import secrets
import signal
import socket
import subprocess
import time
from pathlib import Path
from typing import Any

import pytest
from support.labels import MODELS, aliases, answer, exported

from curation.label.settings import StudioSettings
from curation.label.studio.client import Client
from routestore.errors import HostNotReadyError

pytestmark = pytest.mark.slow
PROGRAM = Path(__file__).resolve().parents[3] / ".venv-studio/bin/label-studio"
QUIET = {"COLLECT_ANALYTICS": "false", "LATEST_VERSION_CHECK": "false", "SENTRY_DSN": "", "FRONTEND_SENTRY_DSN": ""}


@pytest.fixture
def server(tmp_path, monkeypatch):
    if not PROGRAM.exists():
        pytest.skip("needs Label Studio in .venv-studio: run `make test-slow`")
    if any(name != "lo" for name in _interfaces_with_routes()):
        pytest.skip("needs loopback as the only network: run `make test-slow`")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    token = secrets.token_hex(20)
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", token)
    own = {"USERNAME": MODELS[1], "PASSWORD": secrets.token_hex(8), "USER_TOKEN": token, "BASE_DATA_DIR": str(tmp_path)}
    environment = os.environ | QUIET | {f"LABEL_STUDIO_{key}": value for key, value in own.items()}
    flags = ["--no-browser", "--internal-host", "127.0.0.1", "--port", str(port), "--enable-legacy-api-token"]
    with (tmp_path / "server.log").open("w") as log:
        process = subprocess.Popen(
            [PROGRAM, "start", *flags],
            env=environment | {"HOME": str(tmp_path)},
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        client, deadline = Client(StudioSettings(url=f"http://127.0.0.1:{port}"), token), time.monotonic() + 600
        while not _answers(client):
            assert process.poll() is None, (tmp_path / "server.log").read_text()
            assert time.monotonic() < deadline
            time.sleep(1)
        yield client
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _interfaces_with_routes():
    return [line.split()[0] for line in Path("/proc/net/route").read_text().splitlines()[1:]]


def _answers(client):
    try:
        return bool(client.emails())
    except HostNotReadyError:
        return False


def test_the_round_trip(out, server, label, tmp_path):
    def call(method, path, body=None):
        return server.call(method, path, Any, body)

    assert [label("push", out, "--url", server.url, "--budget", budget)["pushed"] for budget in (3, 9, 9)] == [3, 1, 0]
    tasks = [call("GET", f"/api/tasks/{task.id}/") for task in server.tasks(1, annotated=False)]
    values = [task["data"]["value"] for task in tasks]
    assert values == sorted(values, reverse=True)
    assert base64.b64decode(tasks[0]["data"]["image"].partition(",")[2]).startswith(b"\xff\xd8")

    second = call("POST", "/api/users/", {"email": MODELS[2], "username": "model-b"})["id"]
    cut, walk, lead, _ = tasks
    for task, model, result in (
        (cut, 1, answer(cut)),
        (cut, second, answer(cut)),
        (walk, 1, answer(walk, last_frame={"number": 25})),
        (walk, second, answer(walk, hazard={"rectanglelabels": ["Unicorn"]})),
        (lead, 1, answer(lead)),
        (lead, second, []),
    ):
        call("POST", f"/api/tasks/{task['id']}/annotations/", {"result": result, "completed_by": model})

    (tmp_path / "personal").write_text(call("POST", "/api/token/")["token"])
    done = label("pull", out, "--url", server.url, "--token-file", tmp_path / "personal", code=3)
    assert (done["new"], [each["labeller"] for each in done["invalid"]]) == (5, [MODELS[2]])
    confirmed, edited = (
        exported(out, "Town01_Rep0_cut")["cut_in"],
        exported(out, "Town01_Rep0_walk")["crossing_pedestrian"],
    )
    assert (confirmed["origin"], confirmed["confirmed_by"]) == ("machine", aliases(out, MODELS[1], MODELS[2]))
    assert (edited["origin"], edited["frame_end"]) == ("edited", 25)
    assert label("agree", out, code=3)["pairs"][0]["kappa"] == pytest.approx(1 / 3)
    assert label("push", out, "--url", server.url)["pushed"] == 0
