"""Runs a notebook's code in this process, without Jupyter."""

from contextlib import chdir, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import nbformat
from matplotlib import pyplot as plt


def draw_and_close():
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


def execute(path, folder=None, **settings):
    """Run the code cells in order, and give their variables. The notebook must be stored without outputs.

    `settings` replace variables after the cell that is tagged `parameters`, as in papermill.
    The working directory is `folder`, or else a temporary one that is removed afterwards.
    """
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in cells), f"Clear the outputs of {path}."
    tagged = [cell for cell in cells if "parameters" in cell.metadata.get("tags", ())]
    assert tagged or not settings, f"{path} has no cell that is tagged `parameters`."
    variables = {"__name__": "__main__"}
    plt.switch_backend("agg")
    place = TemporaryDirectory() if folder is None else nullcontext(folder)
    with place as working, chdir(working), patch.object(plt, "show", draw_and_close):
        for number, cell in enumerate(cells, start=1):
            exec(compile(cell.source, f"{Path(path).name}, code cell {number}", "exec"), variables)
            if cell in tagged:
                unknown = settings.keys() - variables.keys()
                assert not unknown, f"{path} has no parameter {sorted(unknown)}."
                variables |= settings
            draw_and_close()
    return variables
