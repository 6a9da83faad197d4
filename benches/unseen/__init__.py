"""The cases of unseen_beside_torch.py, and how they are measured."""
