"""Users' Python in a run: steps, operators, functions and scripts."""
