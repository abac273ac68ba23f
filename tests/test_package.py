from importlib.resources import files

from helpers import output_of, python


def test_importing_loads_nothing_heavy_and_compiles_nothing():
    code = """
        import sys
        import anndata
        from numba.core import event

        before = set(sys.modules)
        with event.install_recorder("numba:compile") as compiling:
            import sc_umapx
        assert not compiling.buffer
        print(*set(sys.modules) - before)
    """
    loaded = set(output_of(python(code)).split())
    assert "sc_umapx.tl" in loaded
    heavy = {"scanpy", "matplotlib", "pynndescent", "umap", "sklearn", "dask", "mudata"}
    assert not loaded & (heavy | {"scipy.stats", "scipy.optimize", "scipy.spatial"})


def test_the_package_declares_its_types():
    assert (files("sc_umapx") / "py.typed").is_file()
