import pytest
from support.postgresql import PostgreSQL

from gatewayd.cloud.store.database import open_database


@pytest.fixture(scope="session", autouse=True)
def _isolate_state_directory(tmp_path_factory):
    """Keeps the embedded broker's password files out of the user's home directory."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def postgresql():
    with PostgreSQL() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def db(request, tmp_path):
    """The URL of an empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/cloud.db"
    return request.getfixturevalue("postgresql").create_database()


@pytest.fixture
def database(db):
    with open_database(db, create=True) as engine:
        yield engine
