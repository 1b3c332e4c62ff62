"""The loop IR's arithmetic as LLVM instructions. Nothing here traps or is undefined, whatever the operands."""

from __future__ import annotations

from jitort.codegen.llvm.ssa import Function, Value, element_type, literal
from jitort.ir.dtypes import BOOL, UINT64, DType
from jitort.ir.errors import InvalidGraph

_FLOAT = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "rem": "frem"}
_FLOAT |= {"lt": "fcmp olt", "le": "fcmp ole", "eq": "fcmp oeq", "ne": "fcmp une"}
_FLOAT_INTRINSICS = {"abs": "fabs", "fma": "fmuladd", **{op: op for op in ("sqrt", "floor", "ceil", "trunc", "rint")}}
_INTEGER = {op: op for op in ("add", "sub", "mul", "and", "or", "xor")} | {"eq": "icmp eq", "ne": "icmp ne"}


def operate(f: Function, op: str, dtype: DType, *args: Value) -> Value:
    """`op` on operands of the type `dtype`."""
    result = _on_floats(f, op, *args) if dtype.is_float else _on_integers(f, op, dtype, *args)
    if result is None:
        raise InvalidGraph(f"{op} is not defined for {dtype}")
    return result


def _on_floats(f: Function, op: str, *args: Value) -> Value | None:
    if op in _FLOAT:
        return f.binary(_FLOAT[op], *args)
    if op in _FLOAT_INTRINSICS:
        return f.intrinsic(_FLOAT_INTRINSICS[op], *args)
    if op == "neg":
        return f.pure(f"fneg {args[0]}", args[0].element, args[0].lanes, args)
    if op not in ("min", "max", "larger"):
        return None
    a, b = args if args[1].name.startswith("%") else args[::-1]
    chosen = f.select(f.binary("fcmp olt" if op == "min" else "fcmp ogt", a, b), a, b)  # One instruction; b if NaN.
    return chosen if op == "larger" else f.select(f.binary("fcmp uno", a, a), a, chosen)


def _on_integers(f: Function, op: str, dtype: DType, *args: Value) -> Value | None:
    sign, a = "s" if dtype.kind == "i" else "u", args[0]

    def number(value: int) -> Value:
        return literal(value, a.element)

    match op:
        case _ if op in _INTEGER:
            return f.binary(_INTEGER[op], *args)
        case "lt" | "le":
            return f.binary(f"icmp {sign}{op}", *args)
        case "min" | "max" | "larger":
            return f.intrinsic(sign + ("min" if op == "min" else "max"), *args)
        case "neg":
            return f.binary("sub", number(0), a)
        case "abs":
            return f.intrinsic("smax", a, f.binary("sub", number(0), a)) if sign == "s" else a
        case "not":
            return f.binary("xor", a, number(1 if dtype is BOOL else -1))
        case "flip":
            return f.binary("xor", a, number(-128))
        case "fma":
            return f.binary("add", f.binary("mul", *args[:2]), args[2])
        case "floor" | "ceil" | "trunc" | "rint":
            return a
        case "shl" | "shr" if args[1].name.isdigit() and int(args[1].name) < dtype.bits:
            return f.binary("shl" if op == "shl" else "ashr" if sign == "s" else "lshr", *args)
        case "shr" if sign == "s":
            return f.binary("ashr", a, f.intrinsic("umin", args[1], number(dtype.bits - 1)))
        case "shl" | "shr":
            shifted = f.binary("shl" if op == "shl" else "lshr", *args)
            return f.select(f.binary("icmp ult", args[1], number(dtype.bits)), shifted, number(0))
        case "div" | "rem":
            zero = f.binary("icmp eq", args[1], number(0))
            minus_one = f.binary("icmp eq", args[1], number(-1)) if sign == "s" else zero
            result = f.binary(sign + op, a, f.select(f.binary("or", zero, minus_one), number(1), args[1]))
            if op == "div":
                result = f.select(zero, number(0), f.select(minus_one, f.binary("sub", number(0), a), result))
            return result
    return None


def cast(f: Function, value: Value, old: DType, new: DType) -> Value:
    element = element_type(new)
    if new is BOOL:
        return f.binary("fcmp une" if old.is_float else "icmp ne", value, literal(0, value.element))
    if old.is_float and new.is_float:
        return f.convert("fpext" if new.bits > old.bits else "fptrunc", value, element)
    if new.is_float:
        return f.convert("sitofp" if old.kind == "i" else "uitofp", value, element)
    if old.is_float:
        return _truncated(f, value, new)
    if new.bits == old.bits:
        return value
    return f.convert("trunc" if new.bits < old.bits else "sext" if old.kind == "i" else "zext", value, element)


def _truncated(f: Function, value: Value, new: DType) -> Value:
    """See `DType.cast_through`. LLVM's conversions give poison out of range, which a select may pass over."""
    through, element = new.cast_through, element_type(new.cast_through)
    fits = f.binary("fcmp olt", f.intrinsic("fabs", value), literal(-through.lowest, value.element))
    whole = f.select(fits, f.convert("fptosi", value, element), literal(through.lowest, element))
    if new is UINT64:
        above = f.binary("fcmp oge", value, literal(2.0**63, value.element))
        below = f.binary("fcmp olt", value, literal(2.0**64, value.element))
        whole = f.select(f.binary("and", above, below), f.convert("fptoui", value, element), whole)
    return whole if new.bits == through.bits else f.convert("trunc", whole, element_type(new))


def floor_divide(f: Function, number: Value, divisor: Value, natural: bool) -> Value:
    """For a positive divisor. `natural` promises that the number is not negative."""
    if not natural:
        sign = f.binary("ashr", number, literal(63))
        return f.binary("xor", floor_divide(f, f.binary("xor", number, sign), divisor, True), sign)
    if not divisor.name.startswith("%") or divisor.depth >= number.depth or number.lanes > 1:
        return _quotient(f, number, divisor)
    # The reciprocal leaves the loop. Multiplying by it gives the quotient, or one less.
    wide = [f.convert("zext", factor, "i128") for factor in (number, _quotient(f, literal(-1), divisor))]
    guess = f.convert("trunc", f.binary("lshr", f.binary("mul", *wide), literal(64, "i128")), "i64")
    short = f.binary("icmp uge", f.binary("sub", number, f.binary("mul", guess, divisor)), divisor)
    return f.binary("add", guess, f.convert("zext", short, "i64"))


def _quotient(f: Function, number: Value, divisor: Value) -> Value:
    """Frozen, so that loop strength reduction cannot see the division. It would repeat it in the innermost loop."""
    quotient = f.binary("udiv", number, divisor)
    return f.pure(f"freeze {quotient}", quotient.element, quotient.lanes, [quotient])
