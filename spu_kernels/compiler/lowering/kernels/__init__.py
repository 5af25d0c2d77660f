"""A kernel for each JAX primitive. Importing a module here enters its kernels in the table of rules."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
