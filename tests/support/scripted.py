"""An external collector that writes a drive along its route, or misbehaves: scripted.py FOLDER OUT PORT ROUTE_FILE

FOLDER holds `clean/`, `collided/` and `rules.json`, a list of [pattern, action]. The first pattern that is found in
"<route>.<attempt>@<port>" chooses the action.
"""

import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import time

sys.path.append(os.path.dirname(__file__))
import fitted_drive

folder, out, port, route_file = sys.argv[1:5]
attempt = re.search(r"Town\w+\.\d+", out)[0]
with open(f"{folder}/rules.json") as file:
    action = next((do for pattern, do in json.load(file) if re.search(pattern, f"{attempt}@{port}")), "clean")
target = f"{out}/a folder of its own naming"
if action == "silent":
    sys.exit(0)
if action == "raise":
    raise KeyError("scenario")
if action == "escape":  # a grandchild that leaves the session and ignores TERM
    subprocess.Popen(["sh", "-c", "trap '' TERM; while :; do sleep 1; done"], start_new_session=True)
if action == "flood":
    sys.stdout.write(("x" * 99 + "\n") * 30_000)
fitted_drive.write(f"{folder}/{'collided' if action == 'collide' else 'clean'}", route_file, target)
os.makedirs(f"{target}/logs/of its own")
if action in ("crash", "hang", "escape"):
    os.remove(f"{target}/results.json.gz")
if action == "tear":
    os.truncate(f"{target}/rgb/0012.jpg", 300)
if action == "blind":
    for name in os.listdir(f"{target}/rgb"):
        shutil.copy(f"{folder}/black.jpg", f"{target}/rgb/{name}")
if action == "link":  # its pictures stay in a scratch folder
    shutil.move(f"{target}/rgb", f"{folder}/scratch")
    os.symlink(f"{folder}/scratch", f"{target}/rgb")
    os.link(f"{target}/boxes/0003.json.gz", f"{folder}/scratch.json.gz")
    os.symlink(f"{folder}/rules.json", f"{target}/notes.json")
    os.symlink(f"{folder}/rules.json", f"{target}/route.json")
    os.mkfifo(f"{target}/pipe")
if action == "detach":  # a helper with no parent, session or environment of ours
    helper = "(sleep 600 & echo $! > $0/helper.pid; wait) &"
    subprocess.run(["/bin/sh", "-c", helper, folder], cwd=target, env={}, start_new_session=True, check=True)
    while not os.path.exists(f"{folder}/helper.pid") or not os.path.getsize(f"{folder}/helper.pid"):
        time.sleep(0.01)
if action == "cut":
    for stream in ("measurements", "boxes", "rgb", "rgb_augmented"):
        for name in sorted(os.listdir(f"{target}/{stream}"))[25:]:
            os.remove(f"{target}/{stream}/{name}")
if action == "dawdle":
    with gzip.open(f"{target}/results.json.gz") as file:
        result = json.load(file) | {"status": "Completed", "num_infractions": 1}
    result["infractions"]["min_speed_infractions"] = ["Average speed is 20% of the surrounding traffic's one"]
    result["scores"].update(score_penalty=0.76, score_composed=76.0)
    with gzip.open(f"{target}/results.json.gz", "wt") as file:
        json.dump(result, file)
if action == "protect":
    subprocess.run(["chmod", "-R", "a-w", target], check=True)
if action == "canned":
    shutil.copytree(f"{folder}/clean", target, dirs_exist_ok=True)
if action == "no-boxes":
    shutil.rmtree(f"{target}/boxes")
if action == "skip":
    print("\033[93mSkipping scenario 'Accident_1' due to setup error: no room", flush=True)
    print("WARNING: Ignoring scenario 'ControlLoss_3' as it is too far from the route", file=sys.stderr)
    os.abort()
if action in ("hang", "escape"):
    time.sleep(3600)
if action in ("crash", "abort-when-done"):
    os.abort()
