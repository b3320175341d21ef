"""nuScenes: the tables, sensor files, CAN bus and map that `nuscenes-devkit` and the trainers on it read."""
