"""Products of operands that are narrower than float32, in the model or by the precision of the session."""
