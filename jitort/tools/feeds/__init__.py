"""What the tools feed to a model: files that a user gives, and made-up values that suit the graph."""
