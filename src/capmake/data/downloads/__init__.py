"""Download datasets' files, archives and linked media."""
