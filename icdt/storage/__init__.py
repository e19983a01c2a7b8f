"""Output safety: batch plans, overwrite checks and manifests."""
