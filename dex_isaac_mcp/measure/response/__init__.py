"""How one joint responds to a step or a sine, while the others hold their targets."""
