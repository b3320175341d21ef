"""Scripted scenes, a small Label Studio, and model-made annotations, for the tests of `label`."""

import cmath
import copy
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import numpy as np
from support import synthetic

from routestore.records import Drive, RouteRecord, ServerFacts, StagedHazard
from routestore.routes import Route

FRAMES = 40
TOKEN = "0123456789abcdef"
MODELS = {1: "model-a@example.invalid", 2: "model-b@example.invalid", 3: "model-c@example.invalid"}

# Kind: the frame at which it is set off, and the actor's frames, metres along the road and metres to the right.
SCRIPTS = {
    "lead_stopped": (6, (0, 15, 39), (32, 32, 80), (0, 0, 0)),
    "cut_in": (8, (0, 8, 16, 39), (24, 24, 36, 72), (3.5, 3.5, 0, 0)),
    "crossing_vehicle": (6, (-1, 6, 18, 39), (30, 30, 30, 30), (-26, -12, 12, 30)),
    "turning_vehicle": (6, (0, 6, 10, 39), (30, 30, 30, -10), (-12, -12, -4, -4)),
    "crossing_pedestrian": (10, (0, 10, 22, 39), (40, 40, 40, 40), (3.2, 3.2, -3.2, -3.2)),
}


def _place(kind, frame):
    _, frames, along_m, right_m = SCRIPTS[kind]
    x, y, yaw = synthetic.pose_at(np.interp(frame, frames, along_m))
    return complex(x, y) + cmath.rect(np.interp(frame, frames, right_m), yaw) * 1j, yaw


def write_scene(folder, kind=None, *, claimed=None, weather=None, seed=0):
    """A clean route on which actor 7 plays `kind`, and whose record says that `claimed` was staged."""
    synthetic.write_route(folder, FRAMES + seed % 2, ours=False, seed=seed)
    for frame in range(FRAMES + seed % 2):
        ego = synthetic.read_json(folder / f"measurements/{frame:04}.json.gz")
        boxes = [{"class": "ego_car", "id": 1}]
        if kind:
            (here, yaw), walks = _place(kind, frame), kind == "crossing_pedestrian"
            step = here - _place(kind, frame - 1)[0]
            seen = (here - complex(*ego["pos_global"])) * cmath.rect(1, -ego["theta"])
            actor = {"class": "walker" if walks else "car", "id": 7, "role_name": "scenario", "brake": 0.0}
            actor |= {"position": [seen.real, seen.imag, 0.9 * walks], "speed": 4 * abs(step)}
            actor |= {"yaw": (cmath.phase(step) if step else yaw) - ego["theta"]}
            boxes.append(actor | {"extent": [0.3, 0.3, 0.9] if walks else [2.2, 1.0, 0.8]})
        synthetic.write_json(folder / f"boxes/{frame:04}.json.gz", boxes)
    staged = (StagedHazard(claimed or kind, SCRIPTS[kind][0]),) if kind and not kind.endswith("_vehicle") else ()
    RouteRecord(
        name=folder.name,
        route=Route("Town01", ()),
        attempt=1,
        seed=seed,
        collector="external",
        server=ServerFacts("0.9.16", "0.9.16", True, ("Town01",)),
        settings={},
        drive=Drive(frames=FRAMES + seed % 2, weather=weather, hazards=staged),
    ).write(folder)
    return folder


def route_folder(root, name):
    return root / f"data/simlingo/standin/routes_training/Town01_Repetition0/Town01_Rep0_{name}"


def write_dataset(root):
    write_scene(route_folder(root, "lead"), "lead_stopped", weather={"fog_density": 50, "sun_altitude_angle": 50})
    write_scene(route_folder(root, "cut"), "cut_in")
    write_scene(route_folder(root, "walk"), "crossing_pedestrian")
    write_scene(root / "rejected/Town01_Rep0_wet.1", weather={"precipitation": 80, "sun_altitude_angle": 50})
    return root


def exported(out, name):
    """The H1 to H3 labels of one OpenLABEL file, as flat dictionaries by hazard type."""
    body = json.loads((out / f"{name}.openlabel.json").read_text())["openlabel"]
    return {
        element["type"]: element["frame_intervals"][0]
        | {each["name"]: each["val"] for group in element[f"{kind}_data"].values() for each in group}
        for kind in ("context", "action")
        for element in body.get(f"{kind}s", {}).values()
    }


def aliases(out, *accounts):
    known = json.loads((out / "agreement.json").read_text())["aliases"]
    return sorted(known[account] for account in accounts)


def dangling(body):
    """The references of an OpenLABEL document that lead nowhere, or that its frames contradict."""
    kinds, faults = ("objects", "actions", "contexts", "relations"), []
    for kind in kinds:
        listed = {(uid, int(at)) for at, frame in body["frames"].items() for uid in frame.get(kind, ())}
        declared = {
            (uid, at)
            for uid, element in body.get(kind, {}).items()
            for span in element["frame_intervals"]
            for at in range(span["frame_start"], span["frame_end"] + 1)
        }
        faults += [(kind, *each) for each in listed ^ declared]
    for element in (each for kind in (*kinds, "tags") for each in body.get(kind, {}).values()):
        agents = (*element.get("rdf_subjects", ()), *element.get("rdf_objects", ()))
        faults += [agent for agent in agents if agent["uid"] not in body[f"{agent['type']}s"]]
        faults += [element] * (element.get("ontology_uid", "0") not in body["ontologies"])
    return faults


def answer(task, stars=1, **values):
    """A task's pre-label as a labeller submits it, with a rating and any changes, by field."""
    results = copy.deepcopy(task["predictions"][0]["result"])
    for result in results:
        result["value"] |= values.get(result["from_name"], {})
    return [*results, results[0] | {"from_name": "uncertainty", "type": "rating", "value": {"rating": stars}}]


class Studio(HTTPServer):
    """Answers the few calls that we make as Label Studio 1.23 does. The slow test holds it to that."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.projects, self.tasks, self.requests, self.redirect = [], [], [], None

    def task(self, hazard_id):
        shown = ((task, result) for task in self.tasks for each in task["predictions"] for result in each["result"])
        return next(task for task, result in shown if hazard_id in result["value"].get("rectanglelabels", [""])[0])

    def annotate(self, task, model, result, **more):
        second = sum(len(each["annotations"]) for each in self.tasks)
        stamp = f"2026-01-01T00:{second // 60 % 60:02}:{second % 60:02}Z"
        task["annotations"].append({"completed_by": model, "updated_at": stamp, "result": result} | more)

    def reply(self, method, path, query, body):
        if path == "/api/users/":
            return [{"id": number, "email": email} for number, email in MODELS.items()]
        if path == "/api/tasks/":
            tasks = [task for task in self.tasks if task["project"] == query["project"]]
            return {
                "total": len(tasks),
                "tasks": tasks[(query["page"] - 1) * query["page_size"] :][: query["page_size"]],
            }
        if method == "GET":
            return {"count": len(self.projects), "results": self.projects}
        if path == "/api/projects/":
            self.projects.append(body | {"id": len(self.projects) + 1})
            return self.projects[-1]
        project = int(path.split("/")[3])
        for task in body if method == "POST" else ():
            self.tasks.append(
                {"id": len(self.tasks) + 1, "project": project, "annotations": [], "predictions": []} | task
            )
        return {"id": project}


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        parts = urlsplit(self.path)
        query = {key: int(values[0]) for key, values in parse_qs(parts.query).items() if values[0].isdigit()}
        self.server.requests.append(parts.path)
        status = 302 if self.server.redirect else 200 if self.headers["Authorization"] == f"Token {TOKEN}" else 401
        self.send_response(status)
        self.send_header("Location", self.server.redirect or "")
        self.end_headers()
        self.wfile.write(
            json.dumps(status == 200 and self.server.reply(self.command, parts.path, query, body)).encode()
        )

    do_GET = do_POST = do_PATCH = answer  # noqa: N815

    def log_message(self, *_):
        pass


@contextmanager
def studio():
    with Studio() as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
