"""One module for each rule of the workflow: arguments in, files out."""
