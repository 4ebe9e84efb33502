"""What each command but `run` does. The command line, the page and `fr.Project` call these."""
