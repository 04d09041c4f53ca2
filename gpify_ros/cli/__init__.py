"""The `gpify` command, one file a verb. Each imports torch only when it runs."""
