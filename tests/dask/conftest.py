import pytest

import spu_kernels as sk


@pytest.fixture
def mpc(request):
    with sk.simulate(numbers=getattr(request, "param", None)) as session:
        yield session


@pytest.fixture
def workers(mpc, tmp_path):
    with sk.dask.Workers(mpc, folder=tmp_path / "waiting") as own:
        yield own
