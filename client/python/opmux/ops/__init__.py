"""The ops, as functions of traced values. Most are their methods too."""

from opmux.ops._elementwise import *  # noqa: F403
from opmux.ops._indexing import *  # noqa: F403
from opmux.ops._layout import *  # noqa: F403
from opmux.ops._network import *  # noqa: F403
from opmux.ops._reductions import *  # noqa: F403
