import pytest


@pytest.fixture
def show(capsys):
    def show(text):
        with capsys.disabled():
            print(f"\n{text}")

    return show
