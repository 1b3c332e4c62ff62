"""Where memory comes from: allocators, arenas, growing buffers and shared weights."""
