from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.sparse import csr_matrix

from ..pp import clr
from ._files import fetch

COUNTS_PER_CELL, N_VARIABLE_GENES, N_PCS = 10_000, 2000, 50
# Cut-offs on log(1 + count), in the valleys of the proteins' histograms. The first match names a cell.
GATES = {
    "Treg": "CD3 > 5.5 and CD4 > 6 and CD25 > 4.3 and CD25 > CD127 + 0.7",
    "CD4 naive": "CD3 > 5.5 and CD4 > 6 and CD45RA > 6.3",
    "CD4 memory": "CD3 > 5.5 and CD4 > 6",
    "CD8 naive": "CD3 > 5.5 and CD8a > 6 and CD45RA > 6.3",
    "CD8 memory": "CD3 > 5.5 and CD8a > 6",
    "Other T": "CD3 > 5.5",
    "B": "CD19 > 4.5",
    "Monocyte": "CD14 > 5",
    "NK": "CD56 > 4.7",
}
# For the gates and "Other": CD4 cells cool, CD8 cells warm.
COLORS = "#117733 #88ccee #3377cc #ddcc44 #dd5566 #aaaaaa #aa44cc #996633 #000000 #44ccaa"


def pbmc_cite() -> AnnData:
    """Load 6,855 human blood cells with 4,000 genes and 14 surface proteins, by CITE-seq.

    The data are 10x Genomics' `pbmc_10k_protein_v3`, as filtered by Gayoso et al. 2021
    (doi:10.1038/s41592-020-01050-x). The first call downloads 3 MB into the folder that
    `SC_UMAPX_DATA` names, by default the user's cache folder.

    Returns
    -------
    The cells, with these slots:

    `X`, `layers["counts"]`
        The genes as log(1 + counts per 10,000), and as counts.
    `obsm["X_pca"]`
        50 principal components of 2,000 variable genes, with the other slots of :func:`scanpy.pp.pca`.
    `obsm["X_protein"]`, `obsm["protein_counts"]`
        The proteins as centred log ratios, and as counts, in data frames.
    `obs["cell_type"]`, `uns["cell_type_colors"]`
        Model-labelled types, from fixed cut-offs on the proteins. They are good for colouring a plot,
        and favour any method that sees the proteins. "Naive" means high CD45RA.
    """
    import scanpy as sc

    proteins, genes = map(_read_counts, fetch("pbmc10k"))
    proteins = proteins.rename(columns=lambda name: name.removesuffix("_TotalSeqB")).loc[genes.index]
    adata = AnnData(csr_matrix(genes.to_numpy()), obs=genes[[]], var=pd.DataFrame(index=genes.columns))
    adata.layers["counts"] = adata.X.copy()
    sc.pp.normalize_total(adata, target_sum=COUNTS_PER_CELL)
    sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(adata, n_top_genes=N_VARIABLE_GENES, flavor="seurat")
    sc.pp.pca(adata, n_comps=N_PCS)
    adata.obsm["protein_counts"] = proteins
    clr(adata, use="protein_counts")
    levels = proteins.apply(np.log1p)
    names = np.select([levels.eval(gate) for gate in GATES.values()], list(GATES), "Other")
    adata.obs["cell_type"] = pd.Categorical(names, [*GATES, "Other"])
    adata.uns["cell_type_colors"] = COLORS.split()
    return adata


def _read_counts(path: Path) -> pd.DataFrame:
    # One array: a frame straight from the parser has a block per cell.
    table = pd.read_csv(path, index_col=0, low_memory=False)
    return pd.DataFrame(table.to_numpy(np.float32).T, table.columns, table.index)
