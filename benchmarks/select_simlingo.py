"""Does SimLingo train on exactly the samples of a selection? Run it in an environment that has SimLingo's loader.

    python benchmarks/select_simlingo.py CHECKOUT OUT

It composes SimLingo's own configuration with the overrides that docs/select.md gives, and sets up its unmodified data
module. Only the language model's tokeniser and picture processing are replaced, since they need its weights.
"""

import argparse
import contextlib
import io
import json
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

OVERRIDES = (
    "experiment=simlingo_seed1",
    "data_module=carla_no_buckets",
    "+data_module.train_partitions={selected:1,all:1e-9}",
    "data_module.base_dataset.data_path=database/mine",
    "data_module.base_dataset.bucket_path=database/picked",
    "data_module.base_dataset.skip_first_n_frames=0",
    "data_module.base_dataset.use_town13=false",
    "data_module.base_dataset.use_commentary=false",
    "data_module.base_dataset.use_qa=false",
    "data_module.dreamer_dataset=null",
)
_NEEDS_WEIGHTS = ("transformers", "line_profiler", "simlingo_training.utils.internvl2_utils")


def data_module(checkout: Path, working: Path) -> Any:
    import hydra

    sys.path.insert(0, str(checkout))
    sys.modules.update({name: mock.MagicMock() for name in _NEEDS_WEIGHTS})
    with mock.patch("hydra.utils.get_original_cwd", return_value=str(working)):
        import simlingo_training.config  # noqa: F401

        with hydra.initialize_config_dir(str(checkout / "simlingo_training/config"), version_base="1.1"):
            config = hydra.compose("config", list(OVERRIDES))
        module = hydra.utils.instantiate(config.data_module, _recursive_=False, _partial_=True)(
            processor=mock.Mock(), encoder_variant="", llm_variant=""
        )
        with contextlib.redirect_stdout(io.StringIO()):
            module.setup()
    return module


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    stored, checkout = json.loads((args.out / "samples.json").read_text()), args.checkout.resolve()
    training = {path.name for path in Path(stored["source"]).glob("data/simlingo/*/routes_training/*/*")}
    expected = {(name, frame) for name, frames in stored["samples"].items() if name in training for frame in frames}
    with tempfile.TemporaryDirectory() as scratch:
        working = Path(scratch)  # stands for the checkout, which stays as it is
        (working / "database").mkdir()
        links = {"data": checkout / "data", "database/mine": stored["source"], "database/picked": args.out.resolve()}
        for name, target in links.items():
            (working / name).symlink_to(target)
        module = data_module(checkout, working)
        bucket, drawn = module.train_dataset.datasets[0], list(module.sampler_train)
        routes = (Path(each[0].decode()).parent.name for each in bucket.measurements)
        loaded = set(zip(routes, bucket.sample_start.tolist(), strict=True))
        if loaded != expected or max(drawn) >= len(bucket):
            raise SystemExit(f"The loader has {len(loaded)} samples, and the selection {len(expected)}.")
        bucket.img_shift_augmentation = False  # not every rig has the shifted camera
        waypoints = {len(bucket[each].waypoints) for each in drawn[:20]}
    print(f"The loader has all {len(loaded):,} training samples, and an epoch draws {len(drawn):,}, of them alone.")
    print(f"{len(drawn[:20])} were read, each with {waypoints} waypoints.")


if __name__ == "__main__":
    main()
