"""The models on this machine: what they are, when they were used, and pulling and removing them."""
