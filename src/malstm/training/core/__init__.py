"""The training loop, with the losses, optimizers and checkpoints that recipes share."""
