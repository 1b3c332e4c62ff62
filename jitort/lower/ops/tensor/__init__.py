"""Operators that make, move, sort or convert elements, and do no arithmetic on them."""
