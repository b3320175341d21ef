"""Other people's collectors, run under ours."""
