"""What `eval` adds to a run: its checks, its result files and its report. The daemon is that of `run`."""
