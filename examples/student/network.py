"""A small network: from one picture, the speed and the next goal, to the path ahead and the speed to drive."""

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

PATH_M = (3, 5, 7, 10, 14)  # how far along the path each predicted point is
GOAL_REACH_M = 30.0  # a farther goal gives only its direction
COMMANDS = 6
MPS_SCALE = 5.0


def situation(speed: float, goal: ArrayLike, command: int) -> NDArray[np.float32]:
    """What the network knows besides the picture. `goal` is in the ego frame: x forward, y right."""
    near_goal = np.asarray(goal) / max(float(np.linalg.norm(goal)), GOAL_REACH_M)
    return np.array([speed / MPS_SCALE, *(2 * near_goal), *np.eye(COMMANDS)[command - 1]], np.float32)


def _block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        convolutions = _block(3, 12), _block(12, 24), _block(24, 32), _block(32, 32)
        self.eye = nn.Sequential(*convolutions, nn.Flatten(), nn.Dropout(0.1), nn.Linear(32 * 3 * 8, 96), nn.ReLU())
        self.context = nn.Sequential(nn.Linear(3 + COMMANDS, 32), nn.ReLU())
        self.head = nn.Sequential(nn.Linear(96 + 32, 128), nn.ReLU(), nn.Linear(128, 2 * len(PATH_M) + 1))
        self.register_buffer("straight_on", torch.tensor([[metres, 0.0] for metres in PATH_M]))

    def forward(self, pictures: Tensor, situations: Tensor) -> tuple[Tensor, Tensor]:
        """`pictures` is batch x 48 x 128 x 3, in red, green and blue. Returns paths in metres, and speeds in m/s."""
        seen = self.eye(pictures.permute(0, 3, 1, 2).float() / 128 - 1)
        output = self.head(torch.cat([seen, self.context(situations)], 1))
        return self.straight_on + output[:, 1:].unflatten(1, (-1, 2)), MPS_SCALE * output[:, 0]
