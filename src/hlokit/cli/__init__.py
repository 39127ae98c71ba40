"""The `hlo` and `replay_computation` commands: a thin file for each subcommand."""
