"""The rules, a file for each family. Importing this package registers them; earlier ones are tried first."""

from importlib import import_module

for _family in ("projections", "filters", "joins", "aggregates", "grouping_keys", "reduction", "columns"):
    import_module(f"{__name__}.{_family}")
