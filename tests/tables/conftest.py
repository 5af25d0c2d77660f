import pytest

import spu_kernels as sk


@pytest.fixture
def mpc():
    with sk.simulate(check=False) as session:
        yield session


@pytest.fixture
def read(mpc, tmp_path):
    def read(text, **options):
        path = tmp_path / "it's [a] file.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return mpc.table("alice", path, **options)

    return read
