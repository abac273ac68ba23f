import numpy as np
import pandas as pd
from anndata import AnnData

from ._fcs import stack_samples
from ._fcs_file import read_events
from ._files import fetch

# Each antibody's channel, and its usual name.
CHANNELS = {
    **{"89Y_CD45": "CD45", "141Pr_CD196_CCR6": "CCR6", "143Nd_CD123_IL-3R": "CD123", "144Nd_CD19": "CD19"},
    **{"145Nd_CD4": "CD4", "146Nd_CD8a": "CD8", "147Sm_CD11c": "CD11c", "148Nd_CD16": "CD16"},
    **{"149Sm_CD45RO": "CD45RO", "150Nd_CD45RA": "CD45RA", "151Eu_CD161": "CD161", "152Sm_CD194_CCR4": "CCR4"},
    **{"153Eu_CD25_IL-2Ra": "CD25", "154Sm_CD27": "CD27", "155Gd_CD57": "CD57", "156Gd_CD183_CXCR3": "CXCR3"},
    **{"158Gd_CD185_CXCR5": "CXCR5", "160Gd_CD28": "CD28", "161Dy_CD38": "CD38", "163Dy_CD56_NCAM": "CD56"},
    **{"164Dy_TCRgd": "TCRgd", "166Er_CD294": "CD294", "167Er_CD197_CCR7": "CCR7", "168Er_CD14": "CD14"},
    **{"170Er_CD3": "CD3", "171Yb_CD20": "CD20", "172Yb_CD66b": "CD66b", "173Yb_HLA-DR": "HLA-DR"},
    **{"174Yb_IgD": "IgD", "176Yb_CD127_IL-7Ra": "CD127"},
}
# By the number in a file's name, the authors' gate and its lineage.
AUTHORS_GATES = {
    "40": ("CD4 central memory", "CD4 T"),
    "43": ("CD4 effector memory", "CD4 T"),
    "44": ("CD4 terminal effector", "CD4 T"),
    "32": ("CD8 naive", "CD8 T"),
    "33": ("CD8 central memory", "CD8 T"),
    "35": ("CD8 effector memory", "CD8 T"),
    "36": ("CD8 terminal effector", "CD8 T"),
    "56": ("MAIT/NKT", "MAIT/NKT"),
    "60": ("gamma-delta T", "gamma-delta T"),
    "20": ("early NK", "NK"),
    "21": ("late NK", "NK"),
}
MASS_COFACTOR = 5


def blood_t_nk() -> AnnData:
    """Load about 84,000 human T and NK cells from one blood sample, by mass cytometry.

    The data and their gates are from Liu et al. 2020 (doi:10.3389/fcell.2020.00234). The first call downloads
    them into the folder that `SC_UMAPX_DATA` names, by default the user's cache folder.

    Only gated cells were published, and naive CD4 cells are not among them. So the gaps between types look
    cleaner than in raw data.

    Returns
    -------
    The cells, with these slots:

    `X`
        30 markers, as arcsinh(x / 5).
    `obs["cell_type"]`, `obs["lineage"]`
        The authors' manual gate, and its lineage. Both are missing for a cell that is in two gates.
    """
    # Names run "HuImmProfiling_S1_PBMC_1_20_CD56_CD57-____Early_NKs".
    files = {path.stem.split("_")[4]: read_events(path, CHANNELS) for path in fetch("liu_pbmc")}
    markers = list(CHANNELS.values())
    adata = stack_samples(
        {gate: np.arcsinh(files[gate][markers].to_numpy() / MASS_COFACTOR) for gate in AUTHORS_GATES}, markers
    )
    events, gates = pd.concat([files[gate] for gate in AUTHORS_GATES]), adata.obs.pop("sample")
    is_unique = ~events.duplicated(keep=False).to_numpy()
    for at, column in enumerate(["cell_type", "lineage"]):
        names = {gate: both[at] for gate, both in AUTHORS_GATES.items()}
        adata.obs[column] = pd.Categorical(
            gates.astype(str).map(names).where(is_unique), list(dict.fromkeys(names.values()))
        )
    return adata[~events.duplicated().to_numpy()].copy()
