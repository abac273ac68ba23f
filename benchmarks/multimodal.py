"""What a joint graph costs, and what it gains.

    python benchmarks/multimodal.py speed --cells 100000 1000000
    python benchmarks/multimodal.py quality [FILE.h5ad] [--muon]

`speed` compares the graph of two simulated views with that of the first alone.

`quality` hides a third of the proteins, builds graphs from RNA and the rest, and predicts each hidden
protein by its mean over a cell's 14 strongest partners. The score is the mean Pearson r. The file needs
`obsm["X_pca"]` and `obsm["X_protein"]`; without one, the CITE-seq data set is downloaded.
"""

import argparse
import time
import warnings

import anndata
import numpy as np
import pandas as pd
from anndata.acc import A
from common import as_adata, fresh_seed, seconds, simulate
from numba.core import event

import sc_umapx as ux

VIEWS = ["X_pca", "X_protein"]
N_PARTNERS = 14


def simulate_pair(n_cells, seed, n_proteins):
    """Return cells whose proteins follow their type, some of their RNA, and a state that RNA misses."""
    rna, types = simulate(n_cells, seed)
    rng = np.random.default_rng([seed, 1])
    protein = rng.normal(size=(types.max() + 1, n_proteins)).astype(np.float32)[types]
    protein += rna[:, :10] @ (0.1 * rng.normal(size=(10, n_proteins))).astype(np.float32)
    protein += rng.normal(size=(2, n_proteins)).astype(np.float32)[rng.integers(2, size=n_cells)] * 0.4
    protein += 0.3 * rng.standard_normal(protein.shape, np.float32)
    return as_adata(rna, X_protein=protein)


def speed(arguments):
    seed = fresh_seed(arguments.seed)
    ux.pp.neighbors(simulate_pair(12_000, seed, arguments.proteins), use=VIEWS)  # compiles
    for n_cells in arguments.cells:
        adata, repeats = simulate_pair(n_cells, seed, arguments.proteins), 3 if n_cells < 500_000 else 1
        single, joint = (
            seconds(lambda adata=adata, rep=rep: ux.pp.neighbors(adata, use=rep), repeats)
            for rep in (VIEWS[0], VIEWS)
        )
        print(f"{n_cells:>9,} cells: one view {single:.3f} s, two {joint:.3f} s, {joint / single:.2f} times")


def graph(rna, protein, **options):
    adata = as_adata(rna, X_protein=protein)
    ux.pp.neighbors(adata, **{"use": VIEWS} | options)
    return adata.obsp["connectivities"]


def concatenation(rna, protein):
    scaled = [
        (view - np.nanmean(view, axis=0)) / np.sqrt(np.nanvar(view, axis=0).sum()) for view in (rna, protein)
    ]
    return graph(np.nan_to_num(np.hstack(scaled)), protein, use=VIEWS[0])


def coalesced(rna, protein):
    if np.isnan(protein).any():
        return None
    adata = as_adata(rna, X_protein=protein)
    for view in VIEWS:
        ux.pp.neighbors(adata, use=view, out=A.obsp[view])
    ux.pp.coalesce(adata, [A.obsp[view] for view in VIEWS])
    return adata.obsp["connectivities"]


def muon_wnn(rna, protein):
    """Return muon's graph, and its seconds without compiling and without each view's own graph."""
    import muon

    mdata = muon.MuData({"rna": anndata.AnnData(rna), "prot": anndata.AnnData(protein)})
    for part in mdata.mod.values():
        ux.pp.neighbors(part, use="X")
    compiling, began = [], time.perf_counter()
    with event.install_timer("numba:compiler_lock", compiling.append):
        muon.pp.neighbors(mdata)
    return mdata.obsp["connectivities"], time.perf_counter() - began - sum(compiling)


METHODS = {
    "RNA alone": lambda rna, protein: graph(rna, protein, use=VIEWS[0]),
    "concatenation": concatenation,
    "pp.coalesce": coalesced,
    "union": lambda rna, protein: graph(rna, protein, combine="union"),
    "intersection": graph,
}


def score(connectivities, hidden):
    if connectivities is None:
        return np.nan
    rows = connectivities.tocsr()
    guess = np.empty_like(hidden)
    for cell, (start, stop) in enumerate(zip(rows.indptr, rows.indptr[1:], strict=False)):
        strongest = np.argsort(-rows.data[start:stop], kind="stable")[:N_PARTNERS]
        guess[cell] = hidden[rows.indices[start:stop][strongest]].mean(axis=0)
    return np.mean([np.corrcoef(truth, mean)[0, 1] for truth, mean in zip(hidden.T, guess.T, strict=True)])


def quality(arguments):
    rng = np.random.default_rng(fresh_seed(arguments.seed))
    adata = anndata.read_h5ad(arguments.file) if arguments.file else ux.datasets.pbmc_cite()
    rna, proteins = (np.asarray(adata.obsm[view], np.float32) for view in VIEWS)
    rna, is_hidden = np.ascontiguousarray(rna[:, :30]), rng.permutation(proteins.shape[1]) % 3 == 0
    protein, hidden = np.ascontiguousarray(proteins[:, ~is_hidden]), proteins[:, is_hidden]
    scenarios = {
        "clean": (rna, protein),
        "protein is noise": (rna, rng.normal(size=protein.shape)),
        "RNA under noise": (rna + 3 * rna.std() * rng.normal(size=rna.shape), protein),
        "a third lack protein": (rna, np.where(rng.random((len(rna), 1)) < 1 / 3, np.nan, protein)),
    }
    table = {
        scenario: {name: score(method(*views), hidden) for name, method in METHODS.items()}
        for scenario, views in scenarios.items()
    }
    print(pd.DataFrame(table).round(3).to_string())
    if arguments.muon:
        ours, (wnn, theirs) = seconds(lambda: graph(rna, protein), 5), muon_wnn(rna, protein)
        print(f"muon's WNN, clean: {score(wnn, hidden):.3f}")
        print(f"{len(rna):,} cells: ours {ours:.3f} s, muon {theirs:.2f} s, {theirs / ours:.0f} times")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    timing, scoring = commands.add_parser("speed"), commands.add_parser("quality")
    timing.add_argument("--cells", type=int, nargs="+", default=[10_000, 100_000, 1_000_000])
    timing.add_argument("--proteins", type=int, default=14)
    scoring.add_argument("file", nargs="?")
    scoring.add_argument("--muon", action="store_true", help="also run muon's WNN, which compiles for a minute")
    for command, run in ((timing, speed), (scoring, quality)):
        command.add_argument("--seed", type=int)
        command.set_defaults(run=run)
    arguments = parser.parse_args()
    with warnings.catch_warnings(action="ignore"):  # about the views that are noise on purpose
        arguments.run(arguments)


if __name__ == "__main__":
    main()
