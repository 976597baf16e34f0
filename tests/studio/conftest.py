import shutil

import pytest
from studio_kit import boxes_in, client_of

from det_lynx import Model


@pytest.fixture(scope="session")
def truth(squares):
    return boxes_in(squares / "train")


@pytest.fixture
def photos(tmp_path, squares):
    return shutil.copytree(squares / "train", tmp_path / "photos", ignore=shutil.ignore_patterns("*.xml"))


@pytest.fixture
def new_model(tmp_path, settings):
    return Model(tmp_path / "new-model", settings)


@pytest.fixture
def client(new_model, photos):
    with client_of(new_model, photos) as client:
        yield client
