"""An external collector that writes a drive along its route, or misbehaves: scripted.py FOLDER OUT PORT ROUTE_FILE

FOLDER holds `clean/`, `collided/` and `rules.json`, a list of [pattern, action]. The first pattern that is found in
"<route>.<attempt>@<port>" chooses the action.
"""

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
if action in ("hang", "escape"):
    time.sleep(3600)
if action in ("crash", "abort-when-done"):
    os.abort()
