"""Drop towns or routes from the plan, so that they are not driven. Stop the run first."""

import argparse

from routestore import dropped
from routestore.display.text import count
from routestore.errors import InputError
from routewarden import dropping, operations
from routewarden.commands.options import add_dataset, add_json
from routewarden.terminal import print_json, table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dataset(parser)
    parser.add_argument("--town", action="append", default=[], help="every route in this town; repeatable")
    parser.add_argument("--route", action="append", default=[], help="a route, by name or id; repeatable")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--accepted", action="store_true", help="also move their accepted drives to rejected/")
    action.add_argument("--undo", action="store_true", help="take them back into the plan")
    action.add_argument("--list", action="store_true", help="show what is dropped, and change nothing")
    add_json(parser)


def _list(args: argparse.Namespace) -> None:
    found = dropped.load(operations.existing(args.dir))
    rows = [*(("town", town) for town in sorted(found.towns)), *(("route", name) for name in sorted(found.routes))]
    if args.json:
        print_json({"towns": sorted(found.towns), "routes": sorted(found.routes)})
    elif rows:
        print("\n".join(table(rows)))
    else:
        print("Nothing is dropped.")


def main(args: argparse.Namespace) -> int:
    if args.list:
        _list(args)
        return 0
    if not args.town and not args.route:
        raise InputError("Name what to drop with --town or --route. --list shows what is dropped.")
    layout = operations.existing(args.dir)
    if args.undo:
        change = dropping.undo(layout, args.town, args.route)
    else:
        change = dropping.drop(layout, args.town, args.route, accepted=args.accepted)
    if args.json:
        print_json(change)
        return 0
    routes = count(len(change.routes), "route")
    print(f"Took {routes} back into the plan." if args.undo else f"Dropped {routes} from the plan.")
    if change.moved:
        print(f"Moved {count(len(change.moved), 'accepted drive')} to rejected/.")
    if change.kept:
        print(f"Left {count(len(change.kept), 'accepted route')} in data/. --accepted takes those out too.")
    return 0
