"""The code that decides a photo's features, as a cache key that needs no torch."""

from lesion_audit.base.cache import package_digest

FEATURE_CODE = package_digest("vision/describing.py", "data/alterations.py")
