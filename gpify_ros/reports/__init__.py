"""What the offline reports share: figures, tables, pages and their folder."""
