"""The paper's experiments of sections 5 and 6. See docs/paper.md."""
