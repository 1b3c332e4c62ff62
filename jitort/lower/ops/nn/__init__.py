"""The layers of neural networks, with their losses and optimisers."""
