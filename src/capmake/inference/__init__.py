"""Caption new media with a model directory."""
