"""The paper's experiments of sections 5 and 6, from photos to tables. See docs/paper.md."""
