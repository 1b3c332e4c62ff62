"""From loops to object code. No other package knows LLVM's text."""
