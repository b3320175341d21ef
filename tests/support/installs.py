"""Stand-ins for what a real host has: a CARLA release, nvidia-smi and Docker."""

import shlex
import sys

from support.runs import ROUTEWARDEN


def program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def release(root, *options, engine="CarlaUE4"):
    """Like the real launcher, the script runs its engine as a foreground child and passes no signal on."""
    binary = f"{engine}/Binaries/Linux/{engine}-Linux-Shipping"
    program(
        root / binary,
        f"""#!/bin/sh
for flag; do case $flag in -carla-rpc-port=*) port=${{flag#*=}} ;; esac; done
echo "$$ $*" >> {shlex.quote(str(root))}/launches
env > {shlex.quote(str(root))}/environment
exec {shlex.join([*ROUTEWARDEN, "sim", *options])} --port "$port"
""",
    )
    program(root / f"{engine}.sh", f'#!/bin/sh\n"$(dirname "$(readlink -f "$0")")/{binary}" {engine} "$@"\n')
    return root


def nvidia_smi(folder, install, card_of_adapter, free_mib=20_000):
    """Lists each launched engine on the card that its `-graphicsadapter` really means."""
    program(
        folder / "nvidia-smi",
        f"""#!{sys.executable} -SI
import os, re
launches = open({str(install)!r} + "/launches").readlines() if os.path.exists({str(install)!r} + "/launches") else []
cards = {card_of_adapter!r}
print("<nvidia_smi_log>")
for card in sorted(cards):
    print(f"<gpu><product_name>Card</product_name><uuid>GPU-{{card}}</uuid>")
    print("<fb_memory_usage><total>24000 MiB</total><free>{free_mib} MiB</free></fb_memory_usage><processes>")
    for line in launches:
        if cards[int(re.search("adapter=([0-9]+)", line)[1])] == card:
            print(f"<process_info><pid>{{line.split()[0]}}</pid><type>C+G</type></process_info>")
    print("</processes></gpu>")
print("</nvidia_smi_log>")
""",
    )


def docker(folder, install):
    """As with Docker, a container is no descendant of the client, and outlives it until it is removed by id."""
    program(
        folder / "docker",
        f"""#!{sys.executable} -SI
import json, os, signal, subprocess, sys, time
args = sys.argv[1:]
with open({str(folder)!r} + "/calls", "a") as calls:
    print(json.dumps(args), file=calls)
if args[0] == "image" and args[-1] != "carla:test":
    sys.exit("Error response from daemon: No such image: " + args[-1])
if args[0] == "rm":
    os.killpg(int(args[-1]), signal.SIGKILL)
if args[0] == "run":
    if not os.fork():
        inside = args[args.index("--") + 2 :]
        container = subprocess.Popen(
            inside, cwd={str(install)!r}, env={{"PATH": os.defpath, "HOME": "/"}}, start_new_session=True,
            stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
        )
        with open(next(a for a in args if a.startswith("--cidfile=")).partition("=")[2], "x") as cid:
            cid.write(f"{{container.pid:064}}")
        os._exit(0)
    time.sleep(3600)
""",
    )
