import pytest

import spu_kernels as sk


@pytest.fixture
def mpc():
    with sk.simulate(check=False) as session:
        yield session
