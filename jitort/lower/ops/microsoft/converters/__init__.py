"""The operators that converters and exporters write where the standard has, or had, none."""
