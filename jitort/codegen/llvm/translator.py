"""Translates a small subset of Python to LLVM IR. The driver is written in it.

A value is an `int` of 64 bits that wraps around, a `float`, or a pointer of `ir.compiled.structs`. There are
assignments, `if`, `while`, `for` over a `range`, `match` on numbers, `min`, `max`, `abs`, and calls of other such
functions. `//` and `%` are for numbers that are not negative. A global name is a constant. The value of a function's
name is its address, and that of `bytes` the address of a C string.
"""

from __future__ import annotations

import ast
import builtins
import inspect
import itertools
import struct
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple, TypeVar

from jitort.ir.compiled.structs import WORD, Array, Pointer

F = TypeVar("F", bound=Callable[..., Any])

_INTEGER = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.FloorDiv: "udiv", ast.Mod: "urem"}
_INTEGER |= {ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor", ast.LShift: "shl", ast.RShift: "ashr"}
_FLOAT = {ast.Add: "fadd", ast.Sub: "fsub", ast.Mult: "fmul"}
_COMPARISONS = {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne"}


def external(function: F) -> F:
    """Declares a function that the image imports. With `*rest` it is variadic."""
    function.__dict__["llvm"] = None
    return function


def written_in_llvm(body: str | Mapping[str, str]) -> Callable[[F], F]:
    """Gives a function's body as LLVM IR, perhaps by architecture. Lines that declare an intrinsic may be among it."""

    def attach(function: F) -> F:
        function.__dict__["llvm"] = body
        return function

    return attach


def address_of(place: object) -> int:
    """Of a field, or of an item of an array."""
    raise NotImplementedError("only translated code can call it")


def address_named(symbol: str) -> int:
    """Of data that the linker is given, or that another object defines."""
    raise NotImplementedError("only translated code can call it")


def call_address(function: int, *arguments: object) -> int:
    raise NotImplementedError("only translated code can call it")


def translate(exports: Iterable[Callable[..., Any]], architecture: str) -> tuple[list[str], list[str]]:
    """The definitions of these functions and of all that they call, and the declarations that those need."""
    exported = list(exports)
    functions, definitions, declarations = list(exported), [], {}
    for function in functions:  # It grows meanwhile.
        parameters, result = _signature(function)
        listed = [f"{_llvm_type(kind)} %{name}" for name, kind in parameters.items()] + _ellipsis(function)
        head = f"{_llvm_type(result)} @{function.__name__}({', '.join(listed)})"
        body = function.__dict__.get("llvm", "")
        if body is None:
            declarations[head] = f"declare {head} nounwind"
            continue
        if body:
            lines = [line.strip() for line in (body if isinstance(body, str) else body[architecture]).splitlines()]
        else:
            translation = _Translation(function)
            lines = translation.lines()
            functions += [callee for callee in translation.callees if callee not in functions]
        declarations |= {line: line for line in lines if line.startswith(("declare ", "@"))}
        text = "\n".join(line for line in lines if line not in declarations)
        definitions.append(f"define {'internal ' * (function not in exported)}{head} #0 {{\n{text}\n}}")
    return definitions, list(declarations.values())


class _Typed(NamedTuple):
    name: str
    type: Any = int

    def __str__(self) -> str:
        return f"{_llvm_type(self.type)} {self.name}"


def _llvm_type(kind: Any) -> str:
    return "double" if kind is float else "i64"


def _signature(function: Callable[..., Any]) -> tuple[dict[str, Any], Any]:
    names = vars(builtins) | function.__globals__
    types = {name: names[text] for name, text in function.__annotations__.items()}
    fixed = function.__code__.co_varnames[: function.__code__.co_argcount]
    return {name: types[name] for name in fixed}, types["return"]


def _ellipsis(function: Callable[..., Any]) -> list[str]:
    return ["..."] if function.__code__.co_flags & inspect.CO_VARARGS else []


@cache
def _definitions(module: str) -> dict[str, ast.FunctionDef]:
    tree = ast.parse(inspect.getsource(sys.modules[module]))
    return {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}


class _Translation:
    """Each local is a slot on the stack, which LLVM then puts in a register."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.globals = function, vars(builtins) | function.__globals__
        self.callees: dict[Callable[..., Any], None] = {}
        self.slots: list[str] = []
        self.body: list[str] = []
        self.locals: dict[str, _Typed] = {}
        self.loops: list[tuple[str, str]] = []  # for each, the labels of `continue` and `break`
        self.numbers = itertools.count()

    def lines(self) -> list[str]:
        for name, kind in _signature(self.function)[0].items():
            self.assign(ast.Name(name), _Typed(f"%{name}", kind))
        self.block(_definitions(self.function.__module__)[self.function.__name__].body)
        return [*self.slots, *self.body, "ret i64 0"]

    def emit(self, text: str, kind: Any = int) -> _Typed:
        value = _Typed(f"%.{next(self.numbers)}", kind)
        self.body.append(f"{value.name} = {text}")
        return value

    def slot(self, kind: Any) -> _Typed:
        slot = _Typed(f"%.{next(self.numbers)}", kind)
        self.slots.append(f"{slot.name} = alloca {_llvm_type(kind)}")
        return slot

    def load(self, place: _Typed) -> _Typed:
        return self.emit(f"load {_llvm_type(place.type)}, ptr {place.name}", place.type)

    def store(self, place: _Typed, value: _Typed) -> None:
        self.body.append(f"store {value}, ptr {place.name}")

    def labels(self, count: int) -> list[str]:
        return [f"b.{next(self.numbers)}" for _ in range(count)]

    def leave(self, terminator: str, following: str | None = None) -> None:
        """End this block, and start another."""
        self.body += [terminator, f"{following or self.labels(1)[0]}:"]

    def branch(self, test: _Typed, yes: Callable[[], Any], no: Callable[[], Any]) -> None:
        first, second, after = self.labels(3)
        self.leave(f"br i1 {self.emit(f'icmp ne {test}, 0').name}, label %{first}, label %{second}", first)
        yes()
        self.leave(f"br label %{after}", second)
        no()
        self.leave(f"br label %{after}", after)

    @contextmanager
    def loop(self, test: Callable[[], _Typed], *steps: ast.stmt) -> Iterator[None]:
        top, bottom, after = self.labels(3)
        self.leave(f"br label %{top}", top)
        self.branch(test(), lambda: None, lambda: self.leave(f"br label %{after}"))
        self.loops.append((bottom, after))
        yield
        self.loops.pop()
        self.leave(f"br label %{bottom}", bottom)
        self.block(list(steps))
        self.leave(f"br label %{top}", after)

    # Statements

    def block(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self.statement(statement)

    def statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                for target, value in zip(targets, [*map(self.value, values)], strict=True):
                    self.assign(target, value)
            case ast.Assign([_, _, *_] as targets, expression):
                value = self.value(expression)
                for target in targets:
                    self.assign(target, value)
            case ast.Assign([target], expression) | ast.AnnAssign(target, _, ast.expr() as expression):
                self.assign(target, self.value(expression))
            case ast.AugAssign(target, op, expression):
                self.assign(target, self.value(ast.BinOp(target, op, expression)))
            case ast.If(test, body, otherwise):
                self.branch(self.value(test), lambda: self.block(body), lambda: self.block(otherwise))
            case ast.While(test, body, []):
                with self.loop(lambda: self.value(test)):
                    self.block(body)
            case ast.For(ast.Name() as counter, ast.Call(ast.Name("range"), [*start, stop]), body, []):
                end = self.value(stop)
                self.assign(counter, self.value(start[0]) if start else _Typed("0"))
                step = ast.AugAssign(counter, ast.Add(), ast.Constant(1))
                with self.loop(lambda: self.compare(ast.Lt(), self.value(counter), end), step):
                    self.block(body)
            case ast.Match(subject, cases):
                self.switch(self.value(subject), cases)
            case ast.Continue() | ast.Break():
                self.leave(f"br label %{self.loops[-1][isinstance(node, ast.Break)]}")
            case ast.Return(returned):
                self.leave(f"ret {self.value(returned or ast.Constant(0))}")
            case ast.Expr(expression):
                if not isinstance(expression, ast.Constant):
                    self.value(expression)
            case _:
                raise self.refusal(node)

    def switch(self, subject: _Typed, cases: list[ast.match_case]) -> None:
        *labels, after = self.labels(len(cases) + 1)
        default, table = after, []
        for label, case in zip(labels, cases):
            for pattern in case.pattern.patterns if isinstance(case.pattern, ast.MatchOr) else [case.pattern]:
                if isinstance(pattern, ast.MatchValue):
                    table.append(f"{self.value(pattern.value)}, label %{label}")
                else:
                    default = label
        self.leave(f"switch {subject}, label %{default} [{' '.join(table)}]", labels[0])
        for case, following in zip(cases, [*labels[1:], after]):
            self.block(case.body)
            self.leave(f"br label %{after}", following)

    def assign(self, target: ast.expr, value: _Typed) -> None:
        if isinstance(target, ast.Name) and target.id not in self.locals:
            self.locals[target.id] = self.slot(value.type)
        self.store(self.place(target), value)

    # Expressions

    def place(self, node: ast.expr) -> _Typed:
        """A `ptr`, with the type of what lies there."""
        if isinstance(node, ast.Name):
            return self.locals[node.id]
        address = self.address(node)
        return self.emit(f"inttoptr i64 {address.name} to ptr", address.type)

    def address(self, node: ast.expr) -> _Typed:
        match node:
            case ast.Attribute(owner, name):
                pointer = self.value(owner)
                field = getattr(pointer.type, name)
                return self.emit(f"add {pointer}, {field.offset}", field.type)
            case ast.Subscript(owner, ast.Slice(ast.expr() as position, None, None) | position):
                array = self.value(owner)
                assert issubclass(array.type, Array)
                offset = self.emit(f"mul {self.value(position)}, {WORD}")
                kind = array.type if isinstance(node.slice, ast.Slice) else array.type.ITEM
                return self.emit(f"add {array}, {offset.name}", kind)
        raise self.refusal(node)

    def constant(self, node: ast.expr) -> Any:
        """What a global name or an attribute of one stands for, or else None."""
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name) if name not in self.locals:
                return self.globals[name]
            case ast.Attribute(owner, name) if (found := self.constant(owner)) is not None:
                return getattr(found, name)
        return None

    def value(self, node: ast.expr) -> _Typed:
        if isinstance(constant := self.constant(node), int):
            return _Typed(str(int(constant)))
        if isinstance(constant, float):
            return _Typed("0x" + struct.pack(">d", constant).hex(), float)
        if isinstance(constant, bytes):
            name, escaped = f"@text.{constant.hex()}", "".join(f"\\{byte:02x}" for byte in constant)
            self.body.append(f'{name} = private constant [{len(constant) + 1} x i8] c"{escaped}\\00"')
            return self.emit(f"ptrtoint ptr {name} to i64")
        if inspect.isfunction(constant):
            self.callees[constant] = None
            return self.emit(f"ptrtoint ptr @{constant.__name__} to i64")
        match node:
            case ast.Attribute(pointer, "address"):
                return _Typed(self.value(pointer).name)
            case ast.Subscript(_, ast.Slice()):
                return self.address(node)
            case ast.Name() | ast.Attribute() | ast.Subscript():
                return self.load(self.place(node))
            case ast.BinOp(left, op, right):
                a, b = self.value(left), self.value(right)
                return self.emit(f"{(_FLOAT if a.type is float else _INTEGER)[type(op)]} {a}, {b.name}", a.type)
            case ast.UnaryOp(ast.USub(), operand):
                return self.emit(f"sub i64 0, {self.value(operand).name}")
            case ast.UnaryOp(ast.Not(), operand):
                return self.compare(ast.Eq(), self.value(operand), _Typed("0"))
            case ast.Compare(left, [comparison], [right]):
                return self.compare(comparison, self.value(left), self.value(right))
            case ast.BoolOp(logic, [first, *others]):
                a, rest = self.value(first), ast.BoolOp(logic, others) if others[1:] else others[0]
                sides = [lambda: self.value(rest), lambda: a]
                return self.choose(a, *(sides if isinstance(logic, ast.And) else sides[::-1]))
            case ast.IfExp(test, yes, no):
                return self.choose(self.value(test), lambda: self.value(yes), lambda: self.value(no))
            case ast.Call(callee, arguments, []):
                return self.call(self.constant(callee), arguments)
        raise self.refusal(node)

    def compare(self, op: ast.cmpop, a: _Typed, b: _Typed) -> _Typed:
        name = _COMPARISONS[type(op)]
        predicate = f"fcmp o{name}" if a.type is float else f"icmp {name if name in ('eq', 'ne') else 's' + name}"
        return self.emit(f"zext i1 {self.emit(f'{predicate} {a}, {b.name}').name} to i64")

    def choose(self, test: _Typed, *sides: Callable[[], _Typed]) -> _Typed:
        result, values = self.slot(int), []

        def keep(side: Callable[[], _Typed]) -> None:
            values.append(side())
            self.store(result, values[-1])

        self.branch(test, lambda: keep(sides[0]), lambda: keep(sides[1]))
        return self.load(result._replace(type=values[0].type))

    def call(self, callee: Any, nodes: list[ast.expr]) -> _Typed:
        if callee is address_of:
            return _Typed(self.address(nodes[0]).name)
        if callee is address_named:
            self.body.append(f"@{self.constant(nodes[0])} = external global i8")
            return self.emit(f"ptrtoint ptr @{self.constant(nodes[0])} to i64")
        arguments = [*map(self.value, nodes)]
        if callee is call_address:
            function = self.emit(f"inttoptr {arguments[0]} to ptr")
            return self.emit(f"call i64 {function.name}({', '.join(map(str, arguments[1:]))})")
        if isinstance(callee, type) and issubclass(callee, Pointer):
            return _Typed(arguments[0].name, callee)
        if callee is float:
            return self.emit(f"sitofp {arguments[0]} to double", float)
        if callee in (min, max, abs):
            kind = arguments[0].type
            name = "fabs.f64" if kind is float else "abs.i64" if callee is abs else f"s{callee.__name__}.i64"
            listed = [*map(str, arguments), *["i1 0"] * (name == "abs.i64")]
            types = ", ".join(text.split()[0] for text in listed)
            self.body.append(f"declare {_llvm_type(kind)} @llvm.{name}({types})")
            return self.emit(f"call {_llvm_type(kind)} @llvm.{name}({', '.join(listed)})", kind)
        self.callees[callee] = None
        parameters, result = _signature(callee)
        if (missing := len(parameters) - len(arguments)) > 0:
            arguments += [self.value(ast.Constant(each)) for each in (callee.__defaults__ or ())[-missing:]]
        if len(arguments) < len(parameters) or (len(arguments) > len(parameters) and not _ellipsis(callee)):
            raise SyntaxError(f"{self.function.__name__} calls {callee.__name__} with {len(arguments)} arguments")
        types = ", ".join([*map(_llvm_type, parameters.values()), *_ellipsis(callee)])
        return self.emit(
            f"call {_llvm_type(result)} ({types}) @{callee.__name__}({', '.join(map(str, arguments))})", result
        )

    def refusal(self, node: ast.AST) -> Exception:
        return SyntaxError(f"{self.function.__name__} cannot be translated, at: {ast.unparse(node)}")
