"""The mechanics that the lesion-audit notebooks share."""

import warnings

# timm's import of tqdm asks for notebook widgets, which nothing here uses.
warnings.filterwarnings("ignore", "IProgress not found")
