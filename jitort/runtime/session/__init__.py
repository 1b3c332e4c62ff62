"""What users hold: sessions, bindings, streams and profiles, and the environment that sessions share."""
