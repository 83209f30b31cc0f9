import pytest

from tests.fakes.providers.server import FakeProviders
from tests.reuse.shop import Shop, ShopModel


@pytest.fixture(scope="package")
def providers():
    """One server for all tests, since a tape is only played for the address that it was made at."""
    with FakeProviders(ShopModel()) as fake:
        yield fake


@pytest.fixture(scope="package")
def measured(tmp_path_factory, providers):
    shop = Shop(tmp_path_factory.mktemp("shop"), providers)
    shop.change()
    shop.write(".gitignore", "__pycache__\n")
    shop.commit()
    providers.answer = ShopModel()
    shop.baseline()
    return shop


@pytest.fixture
def fake(providers, measured):
    providers.answer = ShopModel()
    providers.answer.trials["rare"] = 100
    return providers


@pytest.fixture
def shop(tmp_path, fake, measured):
    """The shop's project on `main`, with a baseline."""
    return Shop(tmp_path / "shop", fake, measured)
