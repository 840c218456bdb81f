"""Load checked model weights, in any format and from any source that weightfs reads.

A keyword argument is an option of "weightfs -o", and a list if it repeats.
"""

from ._mount import mount
from ._pretrained import from_pretrained
from ._process import Error
from ._safe_open import load_file, safe_open

__all__ = ["Error", "from_pretrained", "load_file", "mount", "safe_open"]
