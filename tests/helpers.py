import numpy as np


def values(df, *columns, by="id"):
    """Columns as arrays in key order, with vectors as rows and null as NaN."""
    from sparkstack.engine.columns import col

    rows = sorted(df.select(col(by), *map(col, columns)).collect(), key=lambda row: row[0])
    arrays = [_array([row[place + 1] for row in rows]) for place in range(len(columns))]
    return arrays[0] if len(arrays) == 1 else arrays


def _array(cells):
    vector = next((cell for cell in cells if hasattr(cell, "toArray")), None)
    if vector is not None:
        return np.array([np.full(len(vector), np.nan) if cell is None else cell.toArray() for cell in cells])
    if any(isinstance(cell, str) for cell in cells):
        return np.array(cells)
    return np.array([np.nan if cell is None else cell for cell in cells])
