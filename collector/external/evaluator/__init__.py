"""The user's own leaderboard evaluator, run unmodified on one route at a time against a server that stays up."""
