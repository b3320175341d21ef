"""Starting, identifying and ending child processes."""
