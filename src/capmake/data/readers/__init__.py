"""Read annotation files of each format."""
