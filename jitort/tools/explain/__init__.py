"""What the compiler made of a model, and how near each kernel comes to the machine's limits.

`recording` compiles and times, `analysis` turns that into a `report`, and `tables` and `page` present it.
`explanation` does all that in turn.
"""
