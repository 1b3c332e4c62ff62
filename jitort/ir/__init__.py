"""The vocabulary that every other part shares: errors, types, sizes, targets, the loop IR and compiled stages."""
