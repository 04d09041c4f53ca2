"""Photo folders, bags and their labels."""
