"""The loop IR as text.

Things are named in the order in which they appear, so two kernels that do the same to other buffers and sizes print
alike. That text is the kernel's key, and what was named along the way is its list of arguments.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import fields
from typing import Any

from jitort.ir import loops, sizes
from jitort.ir.calling.pauses import work_between_pauses
from jitort.ir.expr import Expr, KernelError
from jitort.ir.fused import Epilogue, Fused
from jitort.ir.loops import Assign, Block, Buffer, Call, For, If, Kernel, Prefetch, Register, Store, While
from jitort.ir.sizes import Atom, Data, Lane, Size, Symbol, Symbolic, Var

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "lt": "<", "le": "<=", "eq": "=="}


class Printer:
    def __init__(self, kernel: Fused | Epilogue) -> None:
        self.buffers: list[Buffer] = []
        self.parameters: list[Atom] = []  # symbols, and the counters of loops around the kernel
        self.errors: list[KernelError] = []
        self._names: dict[Any, str] = {}
        self._counts: defaultdict[str, int] = defaultdict(int)
        self.work_between_pauses = work_between_pauses(kernel)  # A kernel that can pause has more arguments.
        self._declarations = ["may pause"] if self.work_between_pauses else []
        self._lines: list[str] = []
        self._indent = ""
        self._record(kernel)
        self.text = "\n".join(self._declarations + self._lines) + "\n"

    def _line(self, text: str) -> None:
        self._lines.append(self._indent + text)

    def _fresh(self, thing: Any, prefix: str) -> str:
        name = self._names[thing] = f"{prefix}{self._counts[prefix]}"
        self._counts[prefix] += 1
        return name

    def _record(self, record: Any) -> None:
        if isinstance(record, Kernel):
            self._line(f"parallel {self._bind(record.task)}:  # work: {self._size(record.work)}")
            self._block(record.body)
            return
        self._line(f"{type(record).__name__}:")
        self._indent += "  "
        values = {field.name: getattr(record, field.name) for field in fields(record)}
        for name, value in sorted(values.items(), key=lambda item: isinstance(item[1], Expr)):  # variables first
            parts = value if isinstance(value, tuple) else (value,) if value is not None else ()
            texts = [text for part in parts if (text := self._field(part))]
            if texts:
                self._line(f"{name}: {', '.join(texts)}")
        self._indent = self._indent[:-2]

    def _field(self, value: Any) -> str | None:
        match value:
            case Var():
                return self._bind(value)
            case Expr():
                return self._top(value)
            case Register():
                return self._name(value)
            case str() | int() | tuple():
                return str(value)
            case Symbolic():
                return self._size(value)
        self._record(value)
        return None

    def _block(self, block: Block) -> None:
        self._indent += "  "
        for statement in block:
            texts = [self._top(expr) for expr in loops.operands(statement)]
            match statement:
                case Store():
                    self._line(" = ".join(texts))
                case Assign():
                    self._line(f"{self._name(statement.register)} = {texts[0]}")
                case Prefetch():
                    self._line(f"prefetch {texts[0]}")
                case Call():
                    self._line(f"{statement.routine}({', '.join(texts)})")
                case For():
                    bound = self._bind(statement.var)
                    self._line(f"for {bound}{'' if statement.count == statement.var.extent else ', ' + texts[0]}:")
                    self._block(statement.body)
                case While() | If():
                    self._line(f"{type(statement).__name__.lower()} {texts[0]}:")
                    self._block(statement.body)
                    if isinstance(statement, If) and statement.otherwise:
                        self._line("else:")
                        self._block(statement.otherwise)
        self._indent = self._indent[:-2]

    def _bind(self, var: Var) -> str:
        self._repeated: set[Expr] = set()
        self._shared: dict[Expr, str] = {}
        return f"{self._fresh(var, var.name)} < {self._size(var.extent)}"

    def _top(self, root: Expr) -> str:
        """A whole expression. A part that is used twice gets a line and a name of its own."""
        self._repeated, self._shared, used = set(), {}, set[Expr]()
        for expr in loops.walk(root):
            for part in expr.parts:
                (self._repeated if part in used else used).add(part)
        return self._expr(root)

    def _expr(self, expr: Expr) -> str:
        if expr in self._shared:
            return self._shared[expr]
        text = self._spell(expr, [self._expr(arg) for arg in expr.args])
        if expr.args and expr in self._repeated:
            self._shared[expr] = self._fresh(expr, "t")
            self._line(f"let {self._shared[expr]} = {text}")
        return self._shared.get(expr, text)

    def _spell(self, expr: Expr, args: list[str]) -> str:
        index = ", ".join(map(self._size, expr.indices)) if expr.indices else ""
        match expr.op:
            case "const":
                return f"{expr.subject}:{expr.dtype}"
            case "index":
                return f"({index})"
            case "natural":
                return f"({index} >= 0)"
            case "load" | "address":
                return f"{'&' * (expr.op == 'address')}{self._name(expr.subject)}[{index}]"
            case "local":
                return self._name(expr.subject)
            case "check":
                args.append(self._name(expr.subject))
            case "across" | "libm" | "shuffle":
                args.insert(0, str(expr.subject))
            case "cast" | "bitcast" | "call":
                args.append(expr.dtype.name)
            case op if op in _INFIX:
                return f"({f' {_INFIX[op]} '.join(args)})"
        return f"{expr.op}({', '.join(args)})"

    def _size(self, size: Size) -> str:
        return sizes.spell(size, self._name)

    def _name(self, thing: Any) -> str:
        if name := self._names.get(thing):
            return name
        if isinstance(thing, Data):
            return self._expr(thing.expr)
        if isinstance(thing, Lane):
            return thing.name
        self._declare(thing)
        return self._names[thing]

    def _declare(self, thing: Any) -> None:
        match thing:
            case Buffer(scratch=True):
                text = f"scratch {self._fresh(thing, 'tmp')}: {thing.dtype}[{self._size(thing.length)}]"
            case Buffer():
                self.buffers.append(thing)
                text = f"buffer {self._fresh(thing, 'buf')}: {thing.dtype}"
            case Register():
                text = f"register {self._fresh(thing, 'r')}: {thing.dtype} x {thing.lanes}"
            case Symbol():
                self.parameters.append(thing)
                text = f"size {self._fresh(thing, 's')} >= {thing.low}"
            case Var():
                self.parameters.append(thing)
                text = f"counter {self._fresh(thing, 'trip')} < {self._size(thing.extent)}"
            case _:
                self.errors.append(thing)
                text = f"error {self._fresh(thing, 'error')}"
        self._declarations.append(text)
