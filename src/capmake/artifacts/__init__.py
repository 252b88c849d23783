"""The stored formats: model directory, run directory and run record."""
