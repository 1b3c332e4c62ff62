"""Translates the loop IR to LLVM IR."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence
from functools import partial, reduce
from operator import attrgetter
from typing import Any

from jitort.codegen.llvm import arithmetic, dots
from jitort.codegen.llvm.ssa import (
    ALWAYS,
    Bindings,
    Function,
    Value,
    element_type,
    literal,
    literals,
    mangled,
    vector_type,
)
from jitort.ir import loops, maths, sizes, strides
from jitort.ir.compiled.abi import ERROR_BITS, MOST_SHOWN
from jitort.ir.dtypes import BOOL, FLOAT32, DType
from jitort.ir.expr import Expr, KernelError, node, walk
from jitort.ir.loops import Assign, Block, Buffer, Call, For, If, Prefetch, Statement, Store, While
from jitort.ir.sizes import Atom, Compound, Data, Lane, Size
from jitort.ir.target import Target

_BY_DEPTH = attrgetter("lanes", "depth")
_GUARDED = frozenset(
    {"load", "check", "call", "libm", "external"}
)  # must not, or had better not, run unless they are chosen


def lane_of(free: Collection[Atom]) -> Lane | None:
    for atom in free:
        if isinstance(atom, Lane):
            return atom
    return None


def routine_type(target: Target) -> str:
    """Routines are called alike on all systems, so that one build serves them all."""
    return "x86_64_sysvcc i64" if target.architecture == "x86_64" else "i64"


class Emitter:
    """`bound` has the values of buffers, symbols, loop variables and registers. `mask` has the lanes that count."""

    def __init__(
        self, written: Collection[Buffer], errors: Sequence[KernelError] = (), target: Target | None = None
    ) -> None:
        self.f, self.target = Function(), target
        self.written, self.errors = written, errors
        self.bound: Bindings = {}
        self.mask: Value | None = None
        self.done: dict[Expr, Value] = {}  # within one statement

    # Statements

    def block(self, block: Block) -> None:
        for statement in block:
            self.done = {}
            self.statement(statement)

    def statement(self, statement: Statement) -> None:
        match statement:
            case Store():
                self.store(statement.target, self.expr(statement.value))
            case Assign():
                register = statement.register
                value = self.f.splat(self.expr(statement.value), register.lanes)
                if self.mask is not None and register in self.bound and register.lanes > 1:
                    value = self.f.select(self.mask, value, self.bound[register])
                self.bound[register] = value
            case Prefetch():
                hints = [literal(number, "i32") for number in (0, 2, 1)]  # to read, into L2, data
                address = self.f.convert("inttoptr", self.expr(statement.address), "ptr")
                self.f.write(self.f.call_text("llvm.prefetch.p0", "void", [address, *hints]))
            case Call():
                assert self.target and self.mask is None
                arguments = [*map(self.expr, statement.arguments)]
                self.f.write(self.f.call_text(statement.routine, routine_type(self.target), arguments))
            case For():
                self.count(statement.var, literal(0), self.size(statement.count), statement.body)
            case While():
                self.repeat(statement)
            case If():
                self.choose(statement)

    def assigned(self, block: Block) -> Bindings:
        """The registers from outside that the block changes, with their values."""
        registers = [each.register for each in loops.statements(block) if isinstance(each, Assign)]
        return {register: self.bound[register] for register in registers if register in self.bound}

    def scoped(self, block: Block, entering: Bindings, leaving: Collection[Hashable]) -> Bindings:
        outer, self.bound = self.bound, self.bound | entering
        self.block(block)
        inner, self.bound = self.bound, outer
        return {key: inner[key] for key in leaving}

    def count(self, var: Atom, start: Value, end: Value, body: Block) -> None:
        def trip(current: Bindings) -> tuple[Value, Bindings]:
            final = self.scoped(body, current, current)
            final[var] = self.f.effect(f"add nsw {current[var]}, 1", "i64")
            return self.f.binary("icmp ne", final[var], end), final

        certain = start.name.isdigit() and end.name.isdigit() and int(start.name) < int(end.name)
        self.bound |= self.f.loop(
            ALWAYS if certain else self.f.binary("icmp slt", start, end), self.assigned(body) | {var: start}, trip
        )
        del self.bound[var]

    def repeat(self, loop: While) -> None:
        def trip(current: Bindings) -> tuple[Value, Bindings]:
            again = loops.Register(BOOL)
            final = self.scoped([*loop.body, Assign(again, loop.condition)], current, [*current, again])
            return final.pop(again), final

        self.bound |= self.f.loop(self.expr(loop.condition), self.assigned(loop.body), trip)

    def choose(self, branch: If) -> None:
        if branch.condition.op == "const":
            self.bound |= self.scoped(
                branch.body if branch.condition.subject else branch.otherwise, {}, self.assigned([branch])
            )
            return
        test, changed = self.expr(branch.condition), self.assigned([branch])
        yes, no = (partial(self.scoped, side, {}, changed) for side in (branch.body, branch.otherwise))
        if test.lanes == 1:
            self.bound |= self.f.branch(test, yes, no)
            return
        self.bound |= self.masked(test, yes, lambda: changed)
        if branch.otherwise:
            self.bound |= self.masked(self.negated(test), no, lambda: self.assigned([branch]))

    def masked(self, test: Value, some: Callable[[], Bindings], none: Callable[[], Bindings]) -> Bindings:
        """Run `some` for the lanes that pass. It is skipped if there are none, so its scalar loads are safe."""
        outer = self.mask
        self.mask = test if outer is None else self.f.binary("and", outer, test)
        bindings = self.f.branch(self.any(self.mask), some, none)
        self.mask = outer
        return bindings

    def any(self, mask: Value) -> Value:
        if mask.lanes == 1:
            return mask
        return self.f.pure(self.f.call_text(f"llvm.vector.reduce.or.{mangled(mask)}", "i1", [mask]), "i1", 1, [mask])

    def negated(self, test: Value) -> Value:
        return self.f.binary("xor", test, literal(1, "i1"))

    # Expressions

    def expr(self, expr: Expr) -> Value:
        value = self.done.get(expr)
        if value is None:
            value = self.done[expr] = self.evaluate(expr)
        return value

    def evaluate(self, expr: Expr) -> Value:
        f, element = self.f, element_type(expr.dtype)
        match expr.op:
            case "const":
                return literal(expr.subject, element)
            case "index":
                return self.size(expr.indices[0])
            case "natural":
                return self.natural(expr.indices[0])
            case "local":
                return self.bound[expr.subject]
            case "load":
                return self.load(expr)
            case "address":
                return f.convert("ptrtoint", self.pointer(expr.subject, expr.indices[0]), "i64")
            case "when" if any(part.op in _GUARDED for part in walk(*expr.args[1:])):
                return self.when(expr)
        args = [self.expr(arg) for arg in expr.args]
        match expr.op:
            case "select" | "when":
                return f.select(*args)
            case "cast":
                return arithmetic.cast(f, args[0], expr.args[0].dtype, expr.dtype)
            case "bitcast":
                return f.convert("bitcast", args[0], element)
            case "from_half":
                return f.convert("fpext", f.convert("bitcast", args[0], "half"), element)
            case op if op in dots.OPERATIONS:
                return dots.OPERATIONS[op](f, self.target, *args)
            case "check":
                return self.check(expr.subject, *args)
            case "opaque":
                return f.effect(f"freeze {args[0]}", element, args[0].lanes)
            case "shuffle":
                return f.shuffle(args[0], expr.subject, args[1])
            case "across":
                return self.across(expr, args[0])
            case "to_half":
                return f.convert("bitcast", f.convert("fptrunc", args[0], "half"), element)
            case _ if (expanded := maths.expansion(expr)) is not None:
                return self.expr(expanded)
            case op if op in ("libm", "external") or (op in maths.EXPANSIONS and expr.dtype.is_float):
                name = (expr.subject or op) + "f" * (expr.dtype is FLOAT32)
                return self.each_lane(args, element, lambda scalars: f.call_text(name, element, scalars))
            case "call":
                # A subject lists the distinct types of several results. One call serves the expressions of them all.
                returned = expr.subject or (expr.dtype,)
                for dtype, value in zip(returned, self.call(f.convert("inttoptr", args[0], "ptr"), args[1:], returned)):
                    self.done[node("call", dtype, expr.args, subject=expr.subject)] = value
                return self.done[expr]
        return arithmetic.operate(f, expr.op, expr.args[0].dtype, *args)

    def when(self, expr: Expr) -> Value:
        test, lane = self.expr(expr.args[0]), lane_of(expr.free)
        lanes = lane.width if lane else 1

        def side(chosen: Expr) -> Bindings:
            outer, self.done = self.done, dict(self.done)
            value, self.done = self.f.splat(self.expr(chosen), lanes), outer
            return {expr: value}

        def guarded(mask: Value, chosen: Expr) -> Value:
            if chosen.op == "const":
                return self.expr(chosen)
            nothing = literal(0, element_type(expr.dtype), lanes)
            return self.masked(mask, partial(side, chosen), lambda: {expr: nothing})[expr]

        if test.lanes == 1:
            return self.f.branch(test, partial(side, expr.args[1]), partial(side, expr.args[2]))[expr]
        return self.f.select(test, guarded(test, expr.args[1]), guarded(self.negated(test), expr.args[2]))

    def check(self, failure: KernelError, test: Value, value: Value, shown: Value | None = None) -> Value:
        failed = self.negated(test)
        if self.mask is not None and failed.lanes > 1:
            failed = self.f.binary("and", failed, self.mask)
        self.f.return_unless(self.negated(self.any(failed)), partial(self.status, failure, failed, shown))
        return self.f.effect(f"freeze {value}", value.element, value.lanes)  # What uses it cannot move before the test.

    def status(self, failure: KernelError, failed: Value, shown: Value | None) -> Value:
        """As `abi.ERROR_BITS` lays it out."""
        f, number = self.f, literal(self.errors.index(failure) + 1)
        if shown is None:
            return number
        shown = f.effect(f"freeze {shown}", "i64", shown.lanes)  # What follows cannot move out of the failing path.
        if shown.lanes > 1:
            shown = f.select(failed, shown, literal(-MOST_SHOWN))
            shown = f.effect(f.call_text(f"llvm.vector.reduce.smax.{mangled(shown)}", "i64", [shown]), "i64")
        shown = f.intrinsic("smin", f.intrinsic("smax", shown, literal(-MOST_SHOWN)), literal(MOST_SHOWN))
        return f.binary("or", f.binary("shl", shown, literal(ERROR_BITS)), number)

    def across(self, expr: Expr, vector: Value) -> Value:
        while vector.lanes > 1:
            half = vector.lanes // 2
            halves = self.f.shuffle(vector, range(half)), self.f.shuffle(vector, range(half, 2 * half))
            vector = arithmetic.operate(self.f, expr.subject, expr.dtype, *halves)
        return vector

    def each_lane(self, args: list[Value], element: str, call: Callable[[list[Value]], str]) -> Value:
        lanes = max([arg.lanes for arg in args], default=1)
        scalars = [[self.f.shuffle(arg, [n]) if arg.lanes > 1 else arg for arg in args] for n in range(lanes)]
        return self.gathered([self.f.effect(call(each), element) for each in scalars])

    def call(self, callee: Value, args: list[Value], returned: Sequence[DType]) -> list[Value]:
        """Only for the lanes that count: the function need not end, or be harmless, for what the others hold."""
        lanes, elements = max([arg.lanes for arg in args], default=1), [*map(element_type, returned)]
        kind = elements[0] if len(elements) == 1 else f"{{{', '.join(elements)}}}"

        def called(n: int) -> Bindings:
            scalars = ", ".join(str(self.f.shuffle(arg, [n]) if arg.lanes > 1 else arg) for arg in args)
            whole = self.f.effect(f"call {kind} {callee.name}({scalars})", kind)
            if len(elements) == 1:
                return {0: whole}
            return {k: self.f.effect(f"extractvalue {whole}, {k}", element) for k, element in enumerate(elements)}

        def results(n: int) -> Bindings:
            if self.mask is None or lanes == 1:
                return called(n)
            zeros: Bindings = {k: literal(0, element) for k, element in enumerate(elements)}
            return self.f.branch(self.f.shuffle(self.mask, [n]), partial(called, n), lambda: zeros)

        by_lane = [results(n) for n in range(lanes)]
        return [self.gathered([each[k] for each in by_lane]) for k in range(len(elements))]

    def gathered(self, scalars: list[Value]) -> Value:
        if len(scalars) == 1:
            return scalars[0]
        vector = Value("poison", scalars[0].element, len(scalars))
        for n, scalar in enumerate(scalars):
            vector = self.f.pure(
                f"insertelement {vector}, {scalar}, i64 {n}", vector.element, vector.lanes, (vector, scalar)
            )
        return vector

    # Sizes

    def size(self, size: Size) -> Value:
        return reduce(partial(self.f.binary, "add"), self.summands(size))

    def summands(self, size: Size) -> list[Value]:
        """Outermost first, so that partial sums leave their loops, and the constant last, to join an address."""
        values, terms = [], sizes.terms(size)
        for monomial, factor in terms.items():
            if monomial:
                first, *others = sorted(map(self.atom, monomial), key=_BY_DEPTH)
                value = first if factor == 1 else self.f.binary("mul", literal(factor), first)
                for other in others:
                    value = self.f.binary("mul", value, other)
                values.append(value)
        values.sort(key=_BY_DEPTH)
        return [*values, literal(terms.get((), 0))] if () in terms or not values else values

    def atom(self, atom: Atom) -> Value:
        if isinstance(atom, Data):
            return self.expr(atom.expr)
        if isinstance(atom, Lane):
            return literals(range(atom.width), "i64")
        if not isinstance(atom, Compound):
            return self.bound[atom]
        if Data in map(type, atom.free):
            return self.compound(atom)
        # The statements of an unrolled tile share their quotients and minima, which nest deeply.
        return self.f.once((atom, *map(self.bound.get, atom.free)), partial(self.compound, atom))

    def compound(self, atom: Compound) -> Value:
        left, right = self.size(atom.left), self.size(atom.right)
        if atom.op != "//":
            return self.f.intrinsic("s" + atom.op, left, right)
        if isinstance(atom.right, int) and atom.right.bit_count() == 1:
            return self.f.binary("ashr", left, literal(atom.right.bit_length() - 1))
        if not isinstance(atom.right, int):
            right = self.f.intrinsic("smax", right, literal(1))
        return arithmetic.floor_divide(self.f, left, right, sizes.provably_natural(atom.left))

    def natural(self, margin: Size) -> Value:
        lane = lane_of(sizes.free(margin))
        step = sizes.stride(margin, lane) if lane else None
        if lane is None or not isinstance(step, int) or abs(step) > 1 << 20:
            return self.f.binary("icmp sge", self.size(margin), literal(0))
        # Narrow lanes compare twice as fast, and give a mask of the width that floats need.
        start = self.size(sizes.least(sizes.greatest(margin - step * lane, -(1 << 30)), 1 << 30))
        thresholds = literals(tuple([-step * n for n in range(lane.width)]), "i32")
        return self.f.binary("icmp sge", self.f.convert("trunc", start, "i32"), thresholds)

    # Memory

    def pointer(self, buffer: Buffer, position: Size) -> Value:
        pointer, kind = self.bound[buffer], _in_memory(buffer)
        for offset in self.summands(position) if position != 0 else ():
            text = f"getelementptr {kind}, {pointer.text}, {offset.text}"
            pointer = self.f.pure(text, "ptr", max(pointer.lanes, offset.lanes), (pointer, offset))
        return pointer

    def access(self, element: Expr) -> tuple[list[Value], int, Value | None]:
        """How to reach the element: pointers, the lanes behind each, and a mask if an intrinsic is needed."""
        buffer, position, lane = element.subject, element.indices[0], lane_of(element.free)
        step = sizes.stride(position, lane) if lane else None
        if lane is None:
            return [self.pointer(buffer, position)], 1, None
        if step == (neighbours := element.dtype.itemsize // buffer.dtype.itemsize):
            return [self.pointer(buffer, position - neighbours * lane)], lane.width, self.mask
        if step is not None and self.mask is None:
            return [self.pointer(buffer, position + (n - lane) * step) for n in range(lane.width)], 1, None
        return [self.pointer(buffer, position)], lane.width, self.mask or literal(1, "i1", lane.width)

    def load(self, element: Expr) -> Value:
        buffer, position, lane = element.subject, element.indices[0], lane_of(element.free)
        if lane is None or element.dtype is not buffer.dtype:
            return self.plain_load(element)
        step = sizes.stride(position, lane)
        if step is None and strides.rises_by_at_most_one(position, lane):
            # Mostly the lanes lie side by side, as away from the edges of a padding.
            first, last = (sizes.substitute(position, {lane: n}) for n in (0, lane.width - 1))
            sides = [buffer[first + lane], element]
            test = self.f.binary("icmp eq", self.size(last - first), literal(lane.width - 1))
            return self.f.branch(test, *[partial(self.load_in_branch, side) for side in sides])[0]
        if self.mask is None and isinstance(step, int) and (cover := strides.cover(step, lane.width)):
            start = position - step * lane + sizes.lane(cover.width)
            low, high = (self.plain_load(buffer[start + offset]) for offset in cover.offsets)
            return self.f.shuffle(low, cover.order, high)
        return self.plain_load(element)

    def load_in_branch(self, element: Expr) -> Bindings:
        outer, self.done = self.done, dict(self.done)
        value, self.done = self.plain_load(element), outer
        return {0: value}

    def plain_load(self, element: Expr) -> Value:
        f, kind = self.f, _in_memory(element)
        pointers, lanes, mask = self.access(element)
        if mask is not None and pointers[0].lanes == 1 and self.target and self.target.has_mask_registers:
            # LLVM merges a load into an instruction with the same mask, and may split it off again with none.
            mask = self.disguised(mask, element.subject)
        loaded = []
        for pointer in pointers:
            operands: list[Any] = [pointer]
            text = f"load {vector_type(kind, lanes)}, {pointer}, align 1"
            if mask is not None:
                operands += [literal(1, "i32"), mask, zero := literal(0, kind, lanes)]
                name = f"llvm.masked.{'gather' if pointer.lanes > 1 else 'load'}.{mangled(zero)}.{mangled(pointer)}"
                text = f.call_text(name, zero.type, operands)
            changes = element.subject in self.written
            loaded.append(f.effect(text, kind, lanes) if changes else f.pure(text, kind, lanes, operands, True))
        value = self.gathered(loaded)
        return f.binary("icmp ne", value, literal(0, kind)) if element.dtype is BOOL else value

    def store(self, element: Expr, value: Value) -> None:
        f = self.f
        value = f.convert("zext", value, "i8") if element.dtype is BOOL else value
        pointers, lanes, mask = self.access(element)
        if mask is not None and not element.dtype.is_float:
            # If LLVM can see that only one lane of a truncated vector is stored, it forgets to truncate that lane.
            mask = self.disguised(mask, element.subject)
        for n, pointer in enumerate(pointers):
            part = f.shuffle(value, [n]) if len(pointers) > 1 and value.lanes > 1 else f.splat(value, lanes)
            if mask is None:
                f.write(f"store {part}, {pointer}, align 1")
            else:
                name = f"llvm.masked.{'scatter' if pointer.lanes > 1 else 'store'}.{mangled(part)}.{mangled(pointer)}"
                f.write(f.call_text(name, "void", [part, pointer, literal(1, "i32"), mask]))

    def disguised(self, mask: Value, buffer: Buffer) -> Value:
        """The same lanes, in a form that LLVM cannot see through."""
        return self.f.binary("and", mask, self.f.binary("icmp ne", self.bound[buffer], Value("null", "ptr")))


def _in_memory(held: Buffer | Expr) -> str:
    return "i8" if held.dtype is BOOL else element_type(held.dtype)
