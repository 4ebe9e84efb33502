"""The rules, a file for each family. Importing this package registers them; earlier ones are tried first."""

from importlib import import_module
from pkgutil import iter_modules

for _family in ("projections", "filters", "joins", "aggregates", "grouping_keys", "reduction", "python", "columns"):
    import_module(f"{__name__}.{_family}")
for _family in ("pushing", "moments", "products", "lookups"):
    import_module(f"forerun.optimize.matrices.{_family}")
import_module("forerun.optimize.placement.variants")
for _module in iter_modules(__path__):  # a family that is not named above comes last
    import_module(f"{__name__}.{_module.name}")
