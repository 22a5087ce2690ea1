import json

import aiomr.streaming.job
from aiomr.submit.bundle.local_modules import is_installed


def test_the_engine_and_the_standard_library_are_never_shipped_as_the_users_code():
    for module in aiomr.job, aiomr.streaming.job, json:
        assert is_installed(module.__file__)
    assert not is_installed(__file__)
