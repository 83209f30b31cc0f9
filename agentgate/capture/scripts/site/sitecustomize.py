"""Python runs this at its start, since agentgate put this folder on PYTHONPATH.

It waits for an HTTP library to be imported and has `listen.py` read its model calls. Nothing that goes
wrong here may reach the agent, on any version of Python.
"""

import os
import sys

_HERE = os.path.dirname(__file__)  # noqa: PTH120 - pathlib is slow to import
_LIBRARIES = ("httpx", "httpx2", "aiohttp", "http.client")


class _Finder:
    listen = None
    agentgate_listens = True  # The tool wrapper looks for this.

    def find_spec(self, name, path=None, target=None):  # type: ignore[no-untyped-def]
        if name not in _LIBRARIES:
            return None
        later = (it for it in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(it, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        # Only such a loader is made for this one module.
        if spec and type(spec.loader).__name__ == "SourceFileLoader":
            loader = spec.loader

            def exec_module(module):  # type: ignore[no-untyped-def]
                type(loader).exec_module(loader, module)  # type: ignore[union-attr, arg-type]
                self.attach(module)  # type: ignore[no-untyped-call]

            loader.exec_module = exec_module  # type: ignore[union-attr, method-assign]
        return spec

    def attach(self, module):  # type: ignore[no-untyped-def]
        try:
            if self.listen is None:
                from importlib.machinery import SourceFileLoader

                listen = type(sys)("agentgate_listen")
                listen.__file__ = os.path.dirname(_HERE) + "/listen.py"  # noqa: PTH120
                SourceFileLoader(listen.__name__, listen.__file__).exec_module(listen)
                self.listen = listen
            self.listen.attach(module)
        except Exception:
            pass


sys.path[:] = [entry for entry in sys.path if entry != _HERE]
if sys.version_info[0] > 2:  # noqa: UP036
    _finder = _Finder()
    sys.meta_path.insert(0, _finder)
    for _name in _LIBRARIES:
        if _name in sys.modules:
            _finder.attach(sys.modules[_name])  # type: ignore[no-untyped-call]

# The interpreter may have a module of this name already, which this one must not displace.
_ours = sys.modules.pop(__name__)
try:
    __import__(__name__)
except ImportError:
    pass
finally:
    sys.modules.setdefault(__name__, _ours)
