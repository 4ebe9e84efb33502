"""The web page: ask, then show. Only `workers` may be imported without NiceGUI."""
