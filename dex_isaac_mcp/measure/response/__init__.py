"""How one joint answers a step or a sine, while the others hold."""
