"""Carries the trial's label and the enclosing tool into threads, and takes the label from shared workers.

Tasks need no help, since they copy their creator's context.
"""

from __future__ import annotations

from . import context
from .hooks import replace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SEVERAL_TRIALS = object()


def _run_as(claim: Any, tool: Any, job: Any, /, *args: Any, **kwargs: Any) -> Any:
    claim_token, tool_token = context.request.set(claim), context.tool.set(tool)
    try:
        return job(*args, **kwargs)
    finally:
        context.request.reset(claim_token)
        context.tool.reset(tool_token)


def _copy_claim() -> context.Claim | None:
    claim = context.request.get()
    if claim is None:
        return None
    copy = context.Claim(claim.scope)
    copy.revoked = claim.revoked and context.current_trial() is None
    return copy


def hook_threads(threading: Any) -> None:
    """A thread works for the request and the tool that started it, as long as they last."""
    start = threading.Thread.start

    @replace(threading.Thread, "start")
    def _start(thread: Any) -> Any:
        claim, tool = _copy_claim(), context.tool.get()
        if claim or tool:
            run = thread.run

            def run_for_starter() -> Any:
                vars(thread).pop("run", None)
                return _run_as(claim, tool, run)

            thread.run = run_for_starter
        return start(thread)


def hook_executor(module: Any) -> None:
    """A pool's thread works for whoever submitted the job, and between jobs for nobody."""
    submit = module.ThreadPoolExecutor.submit

    @replace(module.ThreadPoolExecutor, "submit")
    def _submit(pool: Any, /, *args: Any, **kwargs: Any) -> Any:
        claim, tool = _copy_claim(), context.tool.get()
        if args and (claim or tool):
            return _run_as(None, None, submit, pool, _run_as, claim, tool, *args, **kwargs)
        return submit(pool, *args, **kwargs)


def _note_put(queue: Any) -> None:
    """Remembers on a queue which trial fills it."""
    claim = context.request.get()
    if claim and claim.scope.label:
        label = claim.scope.label
        if vars(queue).setdefault("_agentgate_filled_by", label) != label:
            queue._agentgate_filled_by = _SEVERAL_TRIALS


def _note_get(queue: Any) -> None:
    """Whoever takes from a queue that another trial fills may be doing that trial's work from now on."""
    claim = context.request.get()
    if claim and getattr(queue, "_agentgate_filled_by", claim.scope.label) != claim.scope.label:
        claim.revoked = True


def _hook_put(owner: Any, name: str) -> None:
    put = getattr(owner, name)

    @replace(owner, name)
    def _put(queue: Any, /, *args: Any, **kwargs: Any) -> Any:
        # A last-in, first-out queue is a pool of connections, as in urllib3 and redis, and holds no work.
        if "Lifo" not in type(queue).__name__:
            _note_put(queue)
        return put(queue, *args, **kwargs)


def _hook_get(owner: Any, name: str) -> None:
    get = getattr(owner, name)

    @replace(owner, name)
    def _get(queue: Any, /, *args: Any, **kwargs: Any) -> Any:
        item = get(queue, *args, **kwargs)
        _note_get(queue)
        return item


def hook_queue(queue: Any) -> None:
    _hook_put(queue.Queue, "put")
    _hook_get(queue.Queue, "get")
    # The methods of a built-in class cannot be replaced.
    queue.SimpleQueue = type("SimpleQueue", (queue.SimpleQueue,), {"__module__": "queue"})
    for suffix in ("", "_nowait"):
        _hook_put(queue.SimpleQueue, "put" + suffix)
        _hook_get(queue.SimpleQueue, "get" + suffix)


def hook_asyncio_queue(queues: Any) -> None:
    _hook_put(queues.Queue, "put_nowait")
    _hook_get(queues.Queue, "get_nowait")


def hook_anyio_streams(memory: Any) -> None:
    sender, receiver = memory.MemoryObjectSendStream, memory.MemoryObjectReceiveStream
    send_nowait, receive = sender.send_nowait, receiver.receive

    @replace(sender, "send_nowait")
    def _send_nowait(stream: Any, item: Any) -> Any:
        if hasattr(getattr(stream, "_state", None), "__dict__"):
            _note_put(stream._state)
        return send_nowait(stream, item)

    @replace(receiver, "receive")
    async def _receive(stream: Any) -> Any:
        item = await receive(stream)
        _note_get(getattr(stream, "_state", None))
        return item


def hook_process_pipes(connection: Any) -> None:
    """A child process that is sent work, as a pool's is, no longer works only for whoever started it."""
    process = __import__("multiprocessing.process").process

    def hook(name: str) -> None:
        receive = getattr(connection.Connection, name)

        @replace(connection.Connection, name)
        def _receive(pipe: Any, /, *args: Any, **kwargs: Any) -> Any:
            if process.parent_process() is not None:
                context.forget_parent()
            return receive(pipe, *args, **kwargs)

    hook("recv")
    hook("recv_bytes")
