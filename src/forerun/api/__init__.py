"""Tables, matrices and the decorators: what Python steps are written with."""
