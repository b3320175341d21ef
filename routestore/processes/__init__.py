"""Starting and ending other processes, for all the packages that do so. It knows nothing of datasets."""
