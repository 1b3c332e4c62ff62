"""What goes into a run and comes out: OrtValue, sparse tensors, feeds and strings."""
