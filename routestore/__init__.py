"""The files of a dataset: layout, plan, records, manifest and publishing."""
