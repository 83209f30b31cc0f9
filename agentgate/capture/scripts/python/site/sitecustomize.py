"""Starts the listener. Python runs this file because agentgate put its folder on PYTHONPATH.

Nothing that goes wrong here may reach the agent, on any version of Python. A process whose listener does
not start never greets agentgate, which then knows that it saw nothing.
"""

import os
import sys

_HERE = os.path.dirname(__file__)

sys.path[:] = [entry for entry in sys.path if entry != _HERE]
if sys.version_info >= (3, 8) and "AGENTGATE_LISTENER" in os.environ:
    try:
        _package = type(sys)("agentgate_listener")
        _package.__path__ = [os.path.dirname(_HERE)]
        if sys.modules.setdefault(_package.__name__, _package) is _package:
            __import__("agentgate_listener.startup").startup.start()
    except Exception:
        pass

# The interpreter may have a module of this name already, which this one must not displace.
_ours = sys.modules.pop(__name__)
try:
    __import__(__name__)
except ImportError as _error:
    if getattr(_error, "name", __name__) != __name__:
        raise
finally:
    sys.modules.setdefault(__name__, _ours)
