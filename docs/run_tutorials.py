"""Execute the tutorials, as a check or to refresh the figures stored in them."""

import argparse
import base64
import io
import os
import re
import tempfile
import time
from pathlib import Path

import flowio
import nbformat
import numpy as np
from nbclient import NotebookClient
from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
ATLAS = ROOT / "tutorials" / "2_tissue_atlas.ipynb"
README_FIGURE = ROOT / "docs" / "_static" / "atlas.png"
LOCAL_PATH = re.compile(r"(?<![\w:/.<)])/[\w.-]+/[\w.-]+")


def execute(path, folder, **variables):
    notebook, start = nbformat.read(path, as_version=4), time.perf_counter()
    client = NotebookClient(notebook, timeout=None, record_timing=False, coalesce_streams=True)
    client.execute(cwd=folder, env=os.environ | variables)
    print(path.name, *variables, f"{time.perf_counter() - start:.0f} s", flush=True)
    return notebook


def compressed(png):
    file = io.BytesIO()
    Image.open(io.BytesIO(png)).convert("RGB").save(file, "png", optimize=True)
    return file.getvalue()


def store(notebook, path):
    """Write the notebook with small figures and nothing of this machine."""
    for cell in notebook.cells:
        for output in list(cell.get("outputs", [])):
            data = output.get("data", {})
            text = output.get("text", "") + data.get("text/plain", "")
            if "Warning" in text or LOCAL_PATH.search(text):
                raise SystemExit(f"{path.name} shows a warning or a path:\n{text}")
            if output.get("name") == "stderr" or "application/vnd.jupyter.widget-view+json" in data:
                cell.outputs.remove(output)  # progress bars
            elif "image/png" in data:
                png = compressed(base64.b64decode(data["image/png"]))
                data["image/png"] = base64.b64encode(png).decode()
                if "readme" in cell.metadata.get("tags", []):
                    README_FIGURE.write_bytes(png)
    notebook.metadata.pop("widgets", None)
    nbformat.write(notebook, path)


def check_wong_switch(folder):
    """Run the atlas on generated files with the channels and tissues of Wong et al."""
    source = "\n".join(cell.source for cell in nbformat.read(ATLAS, as_version=4).cells)
    markers = ["Time", *re.search(r'"""(CD14 .*?)"""', source, re.DOTALL)[1].split(), "CD14"]
    types = {"NK": ["CD56"], "CD4 T": ["CD3", "CD4"], "CD8 T": ["CD3", "CD8"]}
    tissues = ["CB", "Gut", "Liver", "Lung", "PBMC", "Skin", "Spleen", "Tonsil"]
    rng = np.random.default_rng(0)
    means = np.repeat([np.where(np.isin(markers, high), 300, 1) for high in types.values()], 85, axis=0)
    for tissue in tissues:
        with Path(folder, f"donor1_{tissue}.fcs").open("wb") as file:
            events = (means * rng.lognormal(0, 0.5, means.shape)).ravel().tolist()
            flowio.create_fcs(file, events, [f"channel {i}" for i in range(len(markers))], markers)
    notebook = nbformat.read(ATLAS, as_version=4)
    check = f"""
assert atlas.n_vars == 39
assert list(atlas.obs["tissue"].cat.categories) == {tissues}
assert atlas.obs["cell_type"].value_counts().to_dict() == {dict.fromkeys(types, 85 * len(tissues))}
"""
    notebook.cells.append(nbformat.v4.new_code_cell(check))
    nbformat.write(notebook, Path(folder, ATLAS.name))
    execute(Path(folder, ATLAS.name), folder, WONG_FCS_FOLDER=folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, default=sorted(ATLAS.parent.glob("*.ipynb")))
    parser.add_argument("--store", action="store_true", help="write the outputs into the notebooks")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for path in arguments.notebooks:
            notebook = execute(path, folder)
            if arguments.store:
                store(notebook, path)
            elif path.name == ATLAS.name:
                check_wong_switch(folder)


if __name__ == "__main__":
    main()
