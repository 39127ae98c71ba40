"""XLA's protocol buffers."""
