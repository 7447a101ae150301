import os
import tempfile

from hypothesis import HealthCheck, settings

# Plans must not depend on a calibration that the developer's machine happens to have.
_empty_cache = tempfile.TemporaryDirectory()
os.environ["EINPLAN_CACHE_DIR"] = _empty_cache.name

settings.register_profile(
    "quick", max_examples=50, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("quick"), derandomize=False, max_examples=2000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))
