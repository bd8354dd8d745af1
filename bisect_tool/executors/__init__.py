"""Where the tasks of `evaluate` and `suite` run: in local processes, or on a Dask cluster."""
