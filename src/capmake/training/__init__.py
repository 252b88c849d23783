"""One training loop, its objectives and rewards, and the folders in which runs keep their state."""
