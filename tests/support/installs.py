"""Stand-ins for what a real host has: a CARLA release, nvidia-smi, Docker and Apptainer."""

import shlex
import sys

from support.runs import ROUTEWARDEN


def program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def release(root, *options, engine="CarlaUE4", usable_adapters=None):
    """Like the real launcher, the script runs its engine as a foreground child and passes no signal on.

    The engine has the habits of real ones: without Vulkan's driver file it exits in silence, on an unusable adapter its
    render thread hangs, and with low quality and off-screen rendering together it dies when a map loads.
    """
    binary = f"{engine}/Binaries/Linux/{engine}-Linux-Shipping"
    usable = "*" if usable_adapters is None else "|".join(map(str, usable_adapters))
    program(
        root / binary,
        f"""#!/bin/sh
adapter=0
for flag; do case $flag in
    -carla-rpc-port=*) port=${{flag#*=}} ;;
    -graphicsadapter=*) adapter=${{flag#*=}} ;;
    -RenderOffScreen) offscreen=1 ;;
    -quality-level=Low) low=1 ;;
esac; done
echo "$$ $* ${{CONTAINER_CARD:+card=$CONTAINER_CARD}}" >> {shlex.quote(str(root))}/launches
env > {shlex.quote(str(root))}/environment
echo "Disabling core dumps."
[ "$NO_VULKAN_DRIVER" ] && exit 1
case $adapter in {usable}) ;; *) echo "GameThread timed out waiting for RenderThread after 60.00 secs"; exit 139 ;; esac
[ "$offscreen$low" = 11 ] && fault=--fault=segfault:load=1
exec {shlex.join([*ROUTEWARDEN, "sim", *options])} --port "$port" $fault
""",
    )
    program(root / f"{engine}.sh", f'#!/bin/sh\n"$(dirname "$(readlink -f "$0")")/{binary}" {engine} "$@"\n')
    return root


def real_looking(folder):
    """The setting under which an external collector's probe takes the stand-in for a real server."""
    script = f"""#!/bin/sh
{shlex.quote(sys.executable)} "$@" || exit
answer=$(sed 's/"standin": true/"standin": false/' "$6")
printf %s "$answer" > "$6"
"""
    return {"collector.python": str(program(folder / "probe-python", script))}


def nvidia_smi(folder, install, card_of_adapter, free_mib=20_000, lists_processes=True):
    """Lists each launched engine on the card that its `-graphicsadapter`, or its container, really means.

    `card_of_adapter` has None for an adapter that is no NVIDIA card, such as Mesa's. A card that it leaves out is
    hidden, as by a Slurm job's cgroup. From inside a container, the real one lists no process.
    """
    program(
        folder / "nvidia-smi",
        f"""#!{sys.executable} -SI
import os, re
launches = open({str(install)!r} + "/launches").readlines() if os.path.exists({str(install)!r} + "/launches") else []
cards = {card_of_adapter!r}
def card_of(line):
    contained, adapter = re.search("card=([0-9]+)", line), re.search("adapter=([0-9]+)", line)
    return int(contained[1]) if contained else cards[int(adapter[1]) if adapter else 0]
print("<nvidia_smi_log>")
for card in sorted(set(cards) - {{None}}):
    pids = [line.split()[0] for line in launches if card_of(line) == card]
    print(f"<gpu><product_name>Card</product_name><uuid>GPU-{{card}}</uuid><fb_memory_usage><total>24000 MiB</total>")
    print(f"<used>{{4 + 3000 * len(pids)}} MiB</used><free>{free_mib} MiB</free></fb_memory_usage><processes>")
    for pid in pids if {lists_processes} else ():
        print(f"<process_info><pid>{{pid}}</pid><type>C+G</type></process_info>")
    print("</processes></gpu>")
print("</nvidia_smi_log>")
""",
    )


def docker(folder, install, runtimes=("nvidia", "runc"), image_has_driver_file=False, card=None):
    """As with Docker, a container is no descendant of the client, and outlives it until it is removed by id.

    Only the `nvidia` runtime mounts Vulkan's driver file. A card's number counts among all of the host's, whatever the
    caller's cgroup hides. With `card`, every container gets that one, whichever was asked for.
    """
    program(
        folder / "docker",
        f"""#!{sys.executable} -SI
import ctypes, json, os, signal, subprocess, sys, time
args = sys.argv[1:]
def option(name):
    return next((a.removeprefix(name) for a in args if a.startswith(name)), None)
with open({str(folder)!r} + "/calls", "a") as calls:
    print(json.dumps(args), file=calls)
if args[0] == "image" and args[-1] != "carla:test":
    sys.exit("Error response from daemon: No such image: " + args[-1])
if args[0] == "info":
    print(json.dumps(dict.fromkeys({runtimes!r}, {{}})))
if args[0] == "inspect":
    print(int(args[-1]))
if args[0] == "rm":
    os.killpg(int(args[-1]), signal.SIGKILL)
if args[0] == "run":
    runtime = option("--runtime=") or "runc"
    if runtime not in {runtimes!r}:
        sys.exit("docker: Error response from daemon: unknown or invalid runtime name: " + runtime)
    env = {{"PATH": os.defpath, "HOME": "/", "CONTAINER_CARD": option("--gpus=device=").removeprefix("GPU-")}}
    env |= {{}} if {card} is None else {{"CONTAINER_CARD": "{card}"}}
    env |= {{}} if runtime == "nvidia" or {image_has_driver_file} else {{"NO_VULKAN_DRIVER": "1"}}
    # The daemon makes a launch command adopt orphans (PR_SET_CHILD_SUBREAPER). A real container is never one of them.
    ctypes.CDLL(None).prctl(36, 0, 0, 0, 0)
    ended, alive = os.pipe()
    if not os.fork():
        container = subprocess.Popen(
            args[args.index("--") + 2 :], cwd={str(install)!r}, env=env, start_new_session=True, pass_fds=[alive],
            stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
        )
        with open(option("--cidfile="), "x") as cid:
            cid.write(f"{{container.pid:064}}")
        os._exit(0)
    os.close(alive)
    os.read(ended, 1)
    sys.exit(1)
""",
    )


def apptainer(folder, image):
    """`image` stands for the image's root. As with Apptainer, a command starts in the caller's folder."""
    program(
        folder / "apptainer",
        f"""#!{sys.executable} -SI
import os, re, sys
args = sys.argv[1:]
inside = args[next(n for n, a in enumerate(args) if a.endswith(".sif")) + 1 :]
inside = [re.sub("/home/carla|/workspace", lambda found: {str(image)!r} + found[0], word) for word in inside]
try:
    os.execvpe(inside[0], inside, os.environ | ({{}} if "--nv" in args else {{"NO_VULKAN_DRIVER": "1"}}))
except FileNotFoundError:
    sys.exit("FATAL:   stat " + os.path.abspath(inside[0]) + ": no such file or directory")
""",
    )
