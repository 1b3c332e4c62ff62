"""What the compiler hands to the runtime, and the contract between the runtime and generated code."""
