"""Refuses settings that do not go with an evaluation, and folders of the other kind."""

from collector.external.evaluator import checkout
from routestore.errors import InputError
from routestore.layout import Layout
from routewarden.config import Config


def check_folder(layout: Layout, config: Config) -> None:
    """A folder is a dataset or an evaluation for good, so an agent's drives cannot get among training data."""
    if layout.is_evaluation and not config.eval.enabled:
        raise InputError(f"{layout.root} holds an evaluation. Collect into another folder.")
    has_routes = layout.plan.exists() or layout.data.exists()
    if config.eval.enabled and has_routes and not layout.is_evaluation:
        raise InputError(f"{layout.root} is a dataset. An evaluation needs a folder of its own.")


def check_settings(config: Config) -> None:
    if not config.eval.enabled:
        if config.eval.evaluator:
            raise InputError("eval.evaluator is for an evaluation. Use `routewarden eval`.")
        return
    if config.collector.is_external:
        raise InputError("An evaluation has no use for collector.command or collector.checkout. Use --evaluator.")
    if config.plan.frames:
        raise InputError("plan.frames is a target for training data. Give an evaluation --count or --routes.")
    if not config.eval.evaluator:
        return
    if checkout.locate(config.eval).dialect == checkout.BENCH2DRIVE and (config.plan.count or config.plan.orders):
        raise InputError("Bench2Drive's evaluator takes only routes that have a scenario. Name some with --routes.")
    if config.collector.expert or config.collector.vehicle:
        raise InputError(
            "An evaluator takes a leaderboard agent, and has its own vehicle. Leave collector.expert and "
            "collector.vehicle empty."
        )
