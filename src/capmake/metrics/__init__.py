"""Caption metrics, equal to pycocoevalcap's. No module of this package imports PyTorch."""
