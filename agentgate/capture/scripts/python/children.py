"""Reports child processes, and keeps the listeners in a child whose environment is replaced."""

from __future__ import annotations

import _thread
import os

from . import context, link
from .hooks import Guard, replace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SITE = os.path.join(os.path.dirname(__file__), "site")
_OWN_NAMES = ("AGENTGATE_LISTENER", "AGENTGATE_OFFLINE", "AGENTGATE_PROXY", "AGENTGATE_LOADS")
_OWN_VARIABLES = {name: os.environ[name] for name in _OWN_NAMES if name in os.environ}
_NODE_PRELOADS = [
    option
    for option in os.environ.get("NODE_OPTIONS", "").split()
    if option.startswith("--import=data:") and "listen.cjs" in option
]
_SHELL = "/bin/sh"
_SHELLS = ("sh", "bash", "dash", "zsh")
_SHELL_OPERATORS = frozenset(";&|()`\n")
# The parameters of `subprocess.Popen`, up to the last that matters here.
_POPEN_PARAMETERS = "args bufsize executable stdin stdout stderr preexec_fn close_fds shell cwd env".split()  # noqa: SIM905

_restored: dict[str, tuple[str | None, str]] = {}
"""For each base-URL variable that was put back, its original value and the proxy's address."""
_environment_lock = _thread.allocate_lock()


def restore_base_urls() -> None:
    """Undoes the redirection to the proxy, which is only for processes that have no listener."""
    for name, original in link.parse_json(os.environ.get("AGENTGATE_RESTORE") or "{}").items():
        redirected = os.environ.get(name, "")
        if link.PROXY and redirected.startswith(link.PROXY):
            _restored[name] = (original, redirected)
            if original is None:
                del os.environ[name]
            else:
                os.environ[name] = original


def _announce(program: Any, arguments: Any, env: Any, cwd: Any = None, *, searches: bool = True) -> Any:
    """Tells agentgate of a child that is about to start, and returns the environment to give it."""
    if context.hooked_scope():
        return env
    with Guard("follow a child process"):
        try:
            given = {os.fsdecode(k): os.fsdecode(v) for k, v in (os.environ if env is None else env).items()}
            words = [os.fsdecode(argument) for argument in arguments]
            name = f"/dev/fd/{program}" if isinstance(program, int) else os.fsdecode(program)
        except (TypeError, AttributeError):
            return env  # The library has its own error for this.
        folders = os.get_exec_path(given) if searches else [""]
        found = _find_program(name, folders, cwd)
        shell = {}
        if found and os.path.basename(found) in _SHELLS and len(words) > 2 and words[1] in ("-c", "-lc"):
            sole = _find_program(_sole_command(words[2]), os.get_exec_path(given), cwd)
            shell = {} if sole else {"line": words[2], "path": given.get("PATH", os.defpath)}
            found = sole or found
        attribution, token = context.attribution(), os.urandom(8).hex()
        if found:  # Otherwise no child will start.
            link.tell({"op": "spawn", "token": token, "program": found, **shell, **attribution})
        return _with_listeners(given, token, attribution["trial"])
    return env


def _with_listeners(env: dict[str, str], token: str, label: str | None) -> dict[str, str]:
    if "AGENTGATE_RESTORE" in env:
        for name, (original, redirected) in _restored.items():
            if env.get(name) == original:
                env[name] = redirected
    env.update(_OWN_VARIABLES, AGENTGATE_SPAWN=token)
    env.pop("AGENTGATE_TRIAL_LABEL", None)
    if label:
        env["AGENTGATE_TRIAL_LABEL"] = label
    folders = env["PYTHONPATH"].split(os.pathsep) if env.get("PYTHONPATH") else []
    env["PYTHONPATH"] = os.pathsep.join([_SITE, *(folder for folder in folders if folder != _SITE)])
    for preload in _NODE_PRELOADS:
        if preload not in env.get("NODE_OPTIONS", ""):
            env["NODE_OPTIONS"] = f"{preload} {env.get('NODE_OPTIONS', '')}".strip()
    return env


def _find_program(name: str, folders: list[str], cwd: Any) -> str | None:
    start = "" if cwd is None else os.fsdecode(cwd)
    for folder in [""] if os.sep in name else folders:
        path = os.path.join(start, folder, name)
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return os.path.abspath(path)
    return None


def _sole_command(line: str) -> str:
    """Returns the program that a shell's command line runs, or "" if it may run more than one."""
    if _SHELL_OPERATORS.intersection(line.strip().replace(">&", ">")):
        return ""
    try:
        return next(iter(__import__("shlex").split(line)), "")
    except ValueError:
        return ""


def hook_subprocess(subprocess: Any) -> None:
    """Covers asyncio's subprocesses and `os.popen` too."""
    init = subprocess.Popen.__init__

    @replace(subprocess.Popen, "__init__")
    def _init(process: Any, /, *args: Any, **kwargs: Any) -> None:
        given = {**dict(zip(_POPEN_PARAMETERS, args)), **kwargs}
        words: Any = given.get("args")
        if isinstance(words, (str, bytes, os.PathLike)):
            words = [words]
        elif hasattr(words, "__next__"):
            words = given["args"] = list(words)
        if words and hasattr(words, "__iter__"):
            words = [_SHELL, "-c", *words] if given.get("shell") else list(words)
            program = given.get("executable") or words[0]
            given["env"] = _announce(program, words, given.get("env"), given.get("cwd"))
            args = (
                *(given[name] for name in _POPEN_PARAMETERS[: len(args)]),
                *args[len(_POPEN_PARAMETERS) :],
            )
            kwargs = {
                name: value for name, value in given.items() if name not in _POPEN_PARAMETERS[: len(args)]
            }
        with context.hooked_library():
            init(process, *args, **kwargs)


def hook_os(module: Any) -> None:
    """The other `exec` and `spawn` functions call these."""
    system, execv, execve = module.system, module.execv, module.execve

    @replace(module, "system")
    def _system(command: Any) -> Any:
        env = _announce(_SHELL, [_SHELL, "-c", command], None)
        if env is None:
            return system(command)
        quote = __import__("shlex").quote
        changes = [f"export {name}={quote(value)}; " for name, value in _changes(env).items() if value]
        changes += [f"unset {name}; " for name, value in _changes(env).items() if not value]
        return system("".join(changes) + os.fsdecode(command))

    @replace(module, "execv")
    def _execv(path: Any, argv: Any, /) -> Any:
        env = _announce(path, argv, None, searches=False)
        return execv(path, argv) if env is None else execve(path, argv, env)

    @replace(module, "execve")
    def _execve(path: Any, argv: Any, env: Any) -> Any:
        return execve(path, argv, _announce(path, argv, env, searches=False))

    if execve in module.supports_fd:
        module.supports_fd.add(_execve)
    for name in ("posix_spawn", "posix_spawnp"):
        if hasattr(module, name):
            _hook_posix_spawn(module, name)


def _hook_posix_spawn(module: Any, name: str) -> None:
    spawn = getattr(module, name)

    @replace(module, name)
    def _spawn(path: Any, argv: Any, env: Any, /, **kwargs: Any) -> Any:
        program = path
        if name == "posix_spawnp" and isinstance(path, str):  # It searches the parent's PATH.
            program = _find_program(path, os.get_exec_path(), None) or path
        return spawn(path, argv, _announce(program, argv, env, searches=False), **kwargs)


def _changes(env: dict[str, str]) -> dict[str, str | None]:
    """How a child's environment differs from this process's. None unsets a variable."""
    names = {*env, "AGENTGATE_TRIAL_LABEL"}
    return {name: env.get(name) for name in sorted(names) if env.get(name) != os.environ.get(name)}


def hook_multiprocessing(util: Any) -> None:
    """The `spawn` and `forkserver` methods start Python in a way that takes no environment."""
    spawn = util.spawnv_passfds

    @replace(util, "spawnv_passfds")
    def _spawn(path: Any, args: Any, passfds: Any) -> Any:
        # The resource tracker runs none of the agent's code, and may still be starting when a turn ends.
        is_tracker = "multiprocessing.resource_tracker" in str(args)
        env = None if is_tracker else _announce(path, args, None, searches=False)
        changes = _changes(env) if env else {}
        with _environment_lock:
            _put_variables(changes)
            try:
                return spawn(path, args, passfds)
            finally:
                _put_variables({name: os.environ.get(name) for name in changes})


def _put_variables(variables: dict[str, str | None]) -> None:
    """Changes what a child inherits, and leaves `os.environ` as it is."""
    for name, value in variables.items():
        if value is None:
            os.unsetenv(name)
        else:
            os.putenv(name, value)


def hook_uvloop(uvloop: Any) -> None:
    run, run_shell = uvloop.Loop.subprocess_exec, uvloop.Loop.subprocess_shell

    @replace(uvloop.Loop, "subprocess_exec")
    async def _exec(loop: Any, protocol_factory: Any, program: Any, *args: Any, **kwargs: Any) -> Any:
        executable = kwargs.get("executable") or program
        kwargs["env"] = _announce(executable, [program, *args], kwargs.get("env"), kwargs.get("cwd"))
        return await run(loop, protocol_factory, program, *args, **kwargs)

    @replace(uvloop.Loop, "subprocess_shell")
    async def _shell(loop: Any, protocol_factory: Any, cmd: Any, **kwargs: Any) -> Any:
        shell = kwargs.get("executable") or _SHELL
        kwargs["env"] = _announce(shell, [shell, "-c", cmd], kwargs.get("env"), kwargs.get("cwd"))
        return await run_shell(loop, protocol_factory, cmd, **kwargs)
