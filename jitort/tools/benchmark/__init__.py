"""Timing a model or an operator, alone or in turns with other engines."""
