"""The host, systemd and Slurm."""
