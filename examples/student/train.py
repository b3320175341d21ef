"""Trains the network on one or more datasets: `python train.py DIR [DIR ...] --out model.pt`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from network import PATH_M, Network, situation

import routewarden

BATCH = 64
EPOCHS = 20
HAS_BFLOAT16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))  # which trains faster


def train(samples: Sequence[routewarden.Sample], seed: int = 0, epochs: int = EPOCHS) -> Network:
    """The pictures are small, so all are decoded once and kept in memory."""
    labels = [sample.measurement for sample in samples]
    pictures = torch.from_numpy(np.stack([sample.picture("rgb") for sample in samples]))
    situations = torch.from_numpy(np.stack([situation(m.speed, m.target_point, m.command) for m in labels]))
    paths = torch.from_numpy(np.stack([sample.path[list(PATH_M)] for sample in samples]))
    speeds = torch.tensor([label.target_speed for label in labels])

    torch.manual_seed(seed)
    network = Network()
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    batches = max(len(samples) // BATCH, 1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, total_steps=epochs * batches)
    for epoch in range(epochs):
        errors = torch.zeros(2)
        for batch in torch.randperm(len(samples)).tensor_split(batches):
            brightness = 0.75 + 0.5 * torch.rand(len(batch), 1, 1, 1)
            with torch.autocast("cpu", enabled=HAS_BFLOAT16):
                path, speed = network(pictures[batch] * brightness, situations[batch])
            path_m, speed_mps = (path - paths[batch]).abs().mean(), (speed - speeds[batch]).abs().mean()
            optimizer.zero_grad()
            (path_m + 0.2 * speed_mps).backward()
            optimizer.step()
            schedule.step()
            errors += torch.stack([path_m, speed_mps]).detach() / batches
        print(f"epoch {epoch + 1}: the path is off by {errors[0]:.2f} m, and the speed by {errors[1]:.2f} m/s")
    return network


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--epochs", type=int, default=EPOCHS)
    arguments = parser.parse_args()
    # The labels are the expert's path and target speed, so no frame needs a future.
    samples = [sample for folder in arguments.datasets for sample in routewarden.open(folder, future_s=0, lead_in=True)]
    print(f"{len(samples)} frames")
    torch.save(train(samples, epochs=arguments.epochs).state_dict(), arguments.out)


if __name__ == "__main__":
    main()
