"""Fields with labels, as xarray datasets whose values stay on disk until a batch takes them.

A format's opener gives a dataset as its file has it. `axes.standardised` turns that into parts,
whose variables all have the dimensions (time, rows, columns, ...). `joining.recordings` puts the
parts in order, and a `Field` hands out the frames of the result.

xarray is slow to import, so nothing imports this package until it meets such a file.
"""
