import pytest
from support.replay import add_attacks


@pytest.fixture(scope="session")
def attacked_drive(drive):
    return add_attacks(drive(6))
