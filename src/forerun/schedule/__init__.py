"""When to run: periods, deadlines, early runs, and the server that keeps to them."""
