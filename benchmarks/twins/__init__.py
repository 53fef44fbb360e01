"""bbjax's models in PyTorch, as someone who cares for speed would write them."""
