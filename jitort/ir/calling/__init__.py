"""How a kernel is called: the offsets in its addresses, and the pauses within its tasks."""
