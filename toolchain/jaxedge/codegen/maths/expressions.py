"""Arithmetic on MLIR values through Python's operators, so that one definition serves scalars and vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith

FloatPredicate = arith.CmpFPredicate
IntegerPredicate = arith.CmpIPredicate


@dataclass(frozen=True)
class Value:
    """A float, an integer or a truth value, or a vector of them. Python numbers take the other operand's type.

    Comparisons are false for NaN. Integers compare and shift as signed.
    """

    handle: ir.Value

    @property
    def type(self) -> ir.Type:
        return self.handle.type

    @property
    def lanes(self) -> int | None:
        own = self.type
        return own.shape[0] if isinstance(own, ir.VectorType) else None

    @property
    def element_type(self) -> ir.Type:
        own = self.type
        return own.element_type if isinstance(own, ir.VectorType) else own

    @property
    def is_float(self) -> bool:
        return isinstance(self.element_type, ir.FloatType)

    @property
    def width(self) -> int:
        element = self.element_type
        assert isinstance(element, ir.FloatType | ir.IntegerType)
        return int(element.width)

    def like(self, other: Operand) -> Value:
        return other if isinstance(other, Value) else constant(other, self.type)

    def apply(self, name: str, *others: Operand) -> Value:
        """An op whose operands and result all have this value's type."""
        return emit(name, self.type, [self, *map(self.like, others)])

    def convert(self, name: str, element: ir.Type) -> Value:
        return emit(name, self._shaped(element), [self])

    def to_bits(self) -> Value:
        return self.convert("arith.bitcast", integer_type(self.width))

    def from_bits(self) -> Value:
        return self.convert("arith.bitcast", float_type(self.width))

    def compare(self, predicate: int, other: Operand) -> Value:
        name = "arith.cmpf" if self.is_float else "arith.cmpi"
        attributes: dict[str, ir.Attribute] = {"predicate": ir.IntegerAttr.get(integer_type(64), int(predicate))}
        return emit(name, self._shaped(integer_type(1)), [self, self.like(other)], attributes)

    def equals(self, other: Operand) -> Value:
        return self.compare(FloatPredicate.OEQ if self.is_float else IntegerPredicate.eq, other)

    def unsigned_below(self, other: Operand) -> Value:
        return self.compare(IntegerPredicate.ult, other)

    def is_nan(self) -> Value:
        return self.compare(FloatPredicate.UNO, self)

    def unsigned_shift_right(self, other: Operand) -> Value:
        return self.apply("arith.shrui", other)

    def with_sign_of(self, other: Value) -> Value:
        return self.apply("math.copysign", other)

    def _shaped(self, element: ir.Type) -> ir.Type:
        lanes = self.lanes
        return element if lanes is None else ir.VectorType.get([lanes], element)

    def __add__(self, other: Operand) -> Value:
        return self.apply("arith.addf" if self.is_float else "arith.addi", other)

    def __sub__(self, other: Operand) -> Value:
        return self.apply("arith.subf" if self.is_float else "arith.subi", other)

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Value:
        return self.apply("arith.mulf" if self.is_float else "arith.muli", other)

    def __truediv__(self, other: Operand) -> Value:
        return self.apply("arith.divf", other)

    def __rtruediv__(self, other: float) -> Value:
        return self.like(other) / self

    def __neg__(self) -> Value:
        return self.apply("arith.negf") if self.is_float else 0 - self

    def __abs__(self) -> Value:
        return self.apply("math.absf")

    def __and__(self, other: Operand) -> Value:
        return self.apply("arith.andi", other)

    def __or__(self, other: Operand) -> Value:
        return self.apply("arith.ori", other)

    def __xor__(self, other: Operand) -> Value:
        return self.apply("arith.xori", other)

    def __invert__(self) -> Value:
        return self ^ -1

    def __lshift__(self, other: Operand) -> Value:
        return self.apply("arith.shli", other)

    def __rshift__(self, other: Operand) -> Value:
        return self.apply("arith.shrsi", other)

    def __lt__(self, other: Operand) -> Value:
        return self.compare(FloatPredicate.OLT if self.is_float else IntegerPredicate.slt, other)

    def __le__(self, other: Operand) -> Value:
        return self.compare(FloatPredicate.OLE if self.is_float else IntegerPredicate.sle, other)

    def __gt__(self, other: Operand) -> Value:
        return self.like(other) < self

    def __ge__(self, other: Operand) -> Value:
        return self.like(other) <= self

    def __bool__(self) -> bool:
        raise TypeError("this value is known only on the device: use select or branch")


Operand = Value | float
Arm = Callable[[], Sequence[Value]]


def integer_type(width: int) -> ir.Type:
    return ir.IntegerType.get_signless(width)


def float_type(width: int) -> ir.Type:
    return ir.F32Type.get() if width == 32 else ir.F64Type.get()


def emit(
    name: str, result: ir.Type, operands: Sequence[Value], attributes: dict[str, ir.Attribute] | None = None
) -> Value:
    return Value(ir.Operation.create(name, [result], [operand.handle for operand in operands], attributes).result)


def constant(number: float, result: ir.Type) -> Value:
    element = result.element_type if isinstance(result, ir.VectorType) else result
    attribute: ir.Attribute
    if isinstance(element, ir.IntegerType):
        half = 1 << (element.width - 1)
        attribute = ir.IntegerAttr.get(element, (int(number) + half) % (2 * half) - half)
    else:
        attribute = ir.FloatAttr.get(element, float(number))
    if isinstance(result, ir.VectorType):
        attribute = ir.DenseElementsAttr.get_splat(result, attribute)
    return emit("arith.constant", result, [], {"value": attribute})


def constant_of(value: ir.Value) -> float | None:
    """The number in every lane, if it is known."""
    if not isinstance(value, ir.OpResult):
        return None
    producer = value.owner.operation
    if producer.name == "vector.broadcast":
        return constant_of(producer.operands[0])
    if producer.name != "arith.constant":
        return None
    attribute = producer.attributes["value"]
    if isinstance(attribute, ir.DenseElementsAttr) and attribute.is_splat:
        attribute = attribute.get_splat_value()
    return attribute.value if isinstance(attribute, ir.FloatAttr) else None


def select(condition: Value, chosen: Operand, otherwise: Operand) -> Value:
    model = chosen if isinstance(chosen, Value) else otherwise
    assert isinstance(model, Value)
    return emit("arith.select", model.type, [condition, model.like(chosen), model.like(otherwise)])


def branch(condition: Value, then: Arm, otherwise: Arm) -> list[Value]:
    """A scalar condition runs one arm. A vector condition runs both, and chooses lane by lane."""
    if condition.lanes is not None:
        return [select(condition, first, second) for first, second in zip(then(), otherwise(), strict=True)]
    # The result types are known only once an arm is built, so the arms start in an op without results.
    draft = ir.Operation.create("scf.if", [], [condition.handle], regions=2)
    for region, arm in zip(draft.regions, (then, otherwise), strict=True):
        with ir.InsertionPoint(region.blocks.append()):
            results = arm()
            ir.Operation.create("scf.yield", [], [result.handle for result in results])
    final = ir.Operation.create("scf.if", [result.type for result in results], [condition.handle], regions=2)
    for source, destination in zip(draft.regions, final.regions, strict=True):
        source.blocks[0].append_to(destination)
    draft.erase()
    return [Value(result) for result in final.results]


def choose(condition: Value, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
    """`branch` for arms with one result."""
    return branch(condition, lambda: [then()], lambda: [otherwise()])[0]


def likely(condition: Value) -> Value:
    """Tells LLVM to keep the other arm, and its register spills, out of the way."""
    return condition.apply("llvm.intr.expect", 1) if condition.lanes is None else condition


def all_unsigned_below(integers: Value, limit: int) -> Value:
    """One scalar truth value for all lanes. Vector units reduce integers in fewer instructions than masks."""
    if integers.lanes is not None:
        kind = ir.Attribute.parse("#vector.kind<maxui>")
        integers = emit("vector.reduction", integers.element_type, [integers], {"kind": kind})
    return integers.unsigned_below(limit)
