"""What stands between the StableHLO that users have and the StableHLO that XLA converts."""
