"""Many devices in one process: collectives, transfers between devices, and `shard_map`."""
