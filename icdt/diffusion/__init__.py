"""The noise schedule, the hybrid loss and the sampler."""
