"""Makes small faults in a module's functions, one at a time, and finds those that no test notices.

A fault is swapped into the running process, so it costs one compilation and the tests that reach its line.
"""

import ast
import signal
import sys
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import CodeType

OPPOSITES = {
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
    ast.Is: ast.IsNot,
    ast.IsNot: ast.Is,
    ast.In: ast.NotIn,
    ast.NotIn: ast.In,
    ast.Lt: ast.LtE,
    ast.LtE: ast.Lt,
    ast.Gt: ast.GtE,
    ast.GtE: ast.Gt,
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Div,
    ast.Div: ast.Mult,
}
OPPOSITE_NAMES = {"any": "all", "all": "any", "min": "max", "max": "min"}
# The arguments of these only word a message.
WORDING = {"say", "pluralize", "list_names", "logger.debug", "UsageError"}
CPU_SECONDS_FOR_A_TEST = 3


@dataclass
class Mutant:
    function: object
    definition: ast.FunctionDef
    statement: ast.stmt
    parent: ast.AST
    node: ast.AST
    replacement: ast.AST

    def __str__(self):
        old, new = (ast.unparse(node).partition("\n")[0][:90] for node in (self.node, self.replacement))
        return f"{Path(self.function.__code__.co_filename).name}:{self.node.lineno}: {old}  ->  {new}"

    @contextmanager
    def apply(self):
        original = self.function.__code__
        swap_child(self.parent, self.node, ast.copy_location(self.replacement, self.node))
        module = ast.fix_missing_locations(ast.Module([self.definition], []))
        constants = compile(module, original.co_filename, "exec").co_consts
        swap_child(self.parent, self.replacement, self.node)
        self.function.__code__ = next(code for code in constants if isinstance(code, CodeType))
        try:
            yield
        finally:
            self.function.__code__ = original


def swap_child(parent, old, new):
    for name, value in ast.iter_fields(parent):
        if value is old:
            setattr(parent, name, new)
        elif isinstance(value, list):
            value[:] = [new if item is old else item for item in value]


def list_replacements(node, parent):
    match node:
        case ast.Compare(ops=[operator]):
            yield ast.Compare(node.left, [OPPOSITES[type(operator)]()], node.comparators)
        case ast.BinOp(op=operator) if type(operator) in OPPOSITES:
            yield ast.BinOp(node.left, OPPOSITES[type(operator)](), node.right)
        case ast.BoolOp(values=values):
            for dropped in values:
                kept = [value for value in values if value is not dropped]
                yield ast.BoolOp(node.op, kept) if len(kept) > 1 else kept[0]
        case ast.Name(id=name) if name in OPPOSITE_NAMES:
            yield ast.Name(OPPOSITE_NAMES[name], ast.Load())
        case ast.Attribute(value=ast.Name(id="Verdict"), attr=verdict):
            yield ast.Attribute(node.value, "FAIL" if verdict == "PASS" else "PASS", ast.Load())
        case ast.Constant(value=bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(value=int(value) | float(value)):
            yield ast.Constant(value + 1)
        case ast.Continue():
            yield ast.Break()
        case ast.Expr(value=ast.Call()) | ast.AugAssign() | ast.Raise():
            yield ast.Pass()
    if node is getattr(parent, "test", None) or node in getattr(parent, "ifs", ()):
        yield ast.Constant(True)
        yield ast.Constant(False)


def is_wording(node):
    call = node.value if isinstance(node, ast.Expr) else node
    if isinstance(call, ast.Call):
        return ast.unparse(call.func) in WORDING
    if isinstance(node, ast.BinOp):
        return is_wording(node.left) or is_wording(node.right)
    return isinstance(node, ast.JoinedStr | ast.Assert)


def walk_logic(parent, children, statement=None):
    for node in children:
        if not is_wording(node):
            enclosing = node if isinstance(node, ast.stmt) else statement
            yield enclosing, parent, node
            yield from walk_logic(node, ast.iter_child_nodes(node), enclosing)


def list_functions(owner, body):
    for node in body:
        if isinstance(node, ast.ClassDef):
            yield from list_functions(getattr(owner, node.name), node.body)
        elif isinstance(node, ast.FunctionDef):
            function = getattr(owner, node.name)
            yield getattr(function, "fget", function), node


def list_mutants(module):
    tree = ast.parse(Path(module.__file__).read_bytes())
    return [
        Mutant(function, definition, statement, parent, node, replacement)
        for function, definition in list_functions(module, tree.body)
        for statement, parent, node in walk_logic(definition, definition.body)
        for replacement in list_replacements(node, parent)
    ]


def trace_lines(test, files):
    """Run a test, which must pass, and return the lines of these files that it reaches."""
    lines = set()

    def trace(frame, event, _):
        if frame.f_code.co_filename not in files:
            return None
        lines.add((frame.f_code.co_filename, frame.f_lineno))
        return trace

    sys.settrace(trace)
    try:
        test()
    finally:
        sys.settrace(None)
    return lines


def fails(test):
    """Return whether a test raises or runs out of time, as it does where a fault makes an endless loop."""

    def stop(*_):
        raise TimeoutError

    signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS_FOR_A_TEST)
    try:
        test()
    except KeyboardInterrupt:
        raise
    except BaseException:  # The failures that pytest raises are not of the class `Exception`.
        return True
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return False


def find_survivors(mutants, tests):
    files = {mutant.function.__code__.co_filename for mutant in mutants}
    tests_by_line = defaultdict(list)
    for test in tests:
        for line in trace_lines(test, files):
            tests_by_line[line].append(test)
    for mutant in mutants:
        file = mutant.function.__code__.co_filename
        lines = range(mutant.statement.lineno, mutant.node.end_lineno + 1)
        reaching = dict.fromkeys(test for line in lines for test in tests_by_line[file, line])
        with mutant.apply():
            is_killed = any(map(fails, reaching))
        if not is_killed:
            yield mutant
