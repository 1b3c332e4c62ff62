"""Schedules: functions that turn a fused kernel into tiled, vectorised loops over parallel tasks."""
