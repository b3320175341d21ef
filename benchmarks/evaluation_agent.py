"""The tests' follower, which also notes when it takes its first and its last step. It runs on Python 3.7."""

import os
import time

import follower_agent


def get_entry_point():
    return "TimedFollower"


class TimedFollower(follower_agent.Follower):
    first_step_at = None

    def run_step(self, input_data, timestamp, sensors=None):
        self.last_step_at = time.time()
        self.first_step_at = self.first_step_at or self.last_step_at
        return super().run_step(input_data, timestamp)

    def destroy(self, results=None):
        if self.first_step_at:
            with open(os.environ["STEP_TIMES"], "a") as file:
                print(self.first_step_at, self.last_step_at, file=file)
