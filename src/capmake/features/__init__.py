"""Encoders, which turn media into `[tokens, dim]` features, and the store that keeps the features.

`base` has the encoder interface, and `resnet`, `i3d` and `pretrained` implement it. `encoder` runs one on files.
"""
