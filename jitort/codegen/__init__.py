"""Schedules fused kernels, turns them into machine code, and lays a stage out for the runtime."""
