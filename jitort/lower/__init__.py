"""Gives each operator its meaning as loop IR, fuses the result and lays it out in memory."""
