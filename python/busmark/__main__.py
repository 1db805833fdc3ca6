"""`python -m busmark` is the busmark command, for an environment that is not on the PATH."""

import os
import sys

from ._binary import environment, find_binary
from ._errors import BinaryNotFoundError

try:
    os.execve(find_binary(), ["busmark", *sys.argv[1:]], environment())
except (BinaryNotFoundError, OSError) as error:
    print(f"error: {error}", file=sys.stderr)
    sys.exit(2)
