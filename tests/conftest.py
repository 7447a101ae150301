import gc
import os
import tempfile
from collections import defaultdict
from itertools import count

from hypothesis import HealthCheck, settings

# Plans must not depend on a calibration that the developer's machine happens to have.
_empty_cache = tempfile.TemporaryDirectory()
os.environ["EINPLAN_CACHE_DIR"] = _empty_cache.name
# OpenBLAS's threads spin for a while in every new process, and the tests start hundreds of those.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

settings.register_profile(
    "quick", max_examples=40, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("quick"), derandomize=False, max_examples=2000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


def pytest_collection_finish():
    """The collector need not pass over every imported library again and again."""
    gc.freeze()


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the slow tests, and every case of the sampled ones")


def pytest_collection_modifyitems(config, items):
    def is_quick(item):
        if item.get_closest_marker("sampled"):
            return next(cases[item.function]) % 3 == 0
        return not item.get_closest_marker("slow")

    if not config.getoption("--all"):
        cases, quick, others = defaultdict(count), [], []
        for item in items:
            (quick if is_quick(item) else others).append(item)
        config.hook.pytest_deselected(items=others)
        items[:] = quick
