"""Give rejected and failed routes their attempts back: all, or those that match. A running daemon takes them up."""

import argparse

from routestore.display.text import count
from routestore.errors import InputError
from routestore.layout import Layout
from routewarden import dropping, operations
from routewarden.commands.options import add_dataset, add_json
from routewarden.terminal import print_json, table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dataset(parser)
    for name, meaning in (("route", "by name or id"), ("town", "in this town"), ("reason", "set aside for this")):
        parser.add_argument(f"--{name}", action="append", default=[], help=f"only routes {meaning}; repeatable")
    parser.add_argument(
        "--accepted", action="store_true", help="drive accepted routes again; their drives move to rejected/"
    )
    parser.add_argument("--list", action="store_true", help="show them with their reasons, and change nothing")
    add_json(parser)


def _accepted(layout: Layout, args: argparse.Namespace) -> list[str]:
    if args.reason:
        raise InputError("An accepted route has no --reason. Choose by --route or --town.")
    if args.list:
        return list(dropping.accepted_routes(layout, args.town, args.route))
    return dropping.drive_again(layout, args.town, args.route)


def main(args: argparse.Namespace) -> int:
    layout = operations.existing(args.dir)
    if args.accepted:
        rows = [(name, "accepted", "", "") for name in _accepted(layout, args)]
    else:
        chosen = operations.set_aside(layout, args.route, args.town, args.reason)
        rows = [(h.planned.name, "rejected" if h.was_rejected else "failed", h.reason, h.message) for h in chosen]
        if not args.list:
            operations.requeue(layout, chosen)
    if args.json:
        keys = ("route", "standing", "reason", "message")
        print_json({"routes": [dict(zip(keys, row, strict=True)) for row in rows], "requeued": not args.list})
    elif not rows:
        print("No route is set aside.")
    elif args.list:
        print(*table([("Route", "Standing", "Reason", "Last word"), *rows]), sep="\n")
    else:
        print(f"Requeued {count(len(rows), 'route')}. If no daemon is running, `routewarden run` drives them.")
    return 0
