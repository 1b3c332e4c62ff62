"""What the commands do: making inputs, timing, checking and explaining models. `jitort/cli/` only parses and prints."""
