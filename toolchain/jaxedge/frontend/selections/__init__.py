"""Arrays whose length depends on the data, such as `x[mask]`. Importing a module registers its functions."""

from jaxedge.frontend.selections import empty, functions, indexing, sets

__all__ = ["empty", "functions", "indexing", "sets"]
