"""Leaderboard agents: ours for their evaluator, and theirs in our collector."""
