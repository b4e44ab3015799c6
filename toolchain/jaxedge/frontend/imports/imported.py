"""Makes a JAX function of a model that is already StableHLO, so that it is traced and verified like any other."""

import inspect
import keyword
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import mlir
from jax.tree_util import PyTreeDef
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func, stablehlo

from jaxedge.base.element_types import DTYPES
from jaxedge.base.errors import InputError, UnsupportedError
from jaxedge.base.signature import Signature, evaluate
from jaxedge.base.sizes import Variable
from jaxedge.frontend.editing import operations
from jaxedge.frontend.imports.module_files import parse_bytecode, read_file, to_bytecode
from jaxedge.frontend.imports.other_frameworks import naming_other_frameworks
from jaxedge.frontend.imports.platforms import select_platform
from jaxedge.frontend.imports.stand_ins import with_stand_ins
from jaxedge.frontend.locations import source_line
from jaxedge.frontend.tracing.dimensions import symbols_in, to_shape
from jaxedge.frontend.tracing.values import refuse_tokens, stored_leaf

# The code for these leans least on a vendor's libraries.
_PREFERRED_PLATFORMS = ("jaxedge", "tpu", "cpu")
_QUOTED_CONSTRAINT = re.compile(r"the symbolic shape constraint (.*?)\. Expected")


@dataclass(frozen=True, eq=False)
class ImportedModel:
    """Without a docstring, Python 3.11.2's `dataclass` would trip over `__signature__` as it writes one."""

    bytecode: bytes
    platforms: tuple[str, ...]
    """With several, `@main` first takes the position of one."""
    input_tree: PyTreeDef
    """Of `(args, kwargs)`."""
    input_types: tuple[jax.ShapeDtypeStruct, ...]
    used_inputs: tuple[int, ...]
    output_tree: PyTreeDef
    output_types: tuple[jax.ShapeDtypeStruct, ...]
    argument_names: tuple[str, ...]

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.Signature([inspect.Parameter(n, inspect.Parameter.POSITIONAL_ONLY) for n in self.argument_names])

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        leaves = jax.tree.leaves((args, kwargs))
        return self.output_tree.unflatten(_call.bind(*(leaves[index] for index in self.used_inputs), model=self))


def import_model(source: "jax.export.Exported | Path") -> ImportedModel:
    with mlir.make_ir_context():
        if not isinstance(source, Path):
            return _from_export(source)
        with naming_other_frameworks(source):
            content = read_file(source)
            if isinstance(content, bytes):
                return _from_module(content, str(source))
        return _from_export(content)


def _from_export(exported: "jax.export.Exported") -> ImportedModel:
    if exported.nr_devices != 1:
        raise UnsupportedError(
            f"the export is sharded over {exported.nr_devices} devices, and the target is one core",
            hint="export it without shardings",
        )
    if exported.ordered_effects:
        raise UnsupportedError("the export has effects outside its results", hint="export it without callbacks")
    refuse_tokens(exported.in_avals, "the export takes")
    refuse_tokens(exported.out_avals, "the export returns")
    module = parse_bytecode(exported.mlir_module_serialized, "the export")
    entry = _entry_function(module, "the export")
    parameters = list(entry.regions[0].blocks[0].arguments)
    used = tuple(exported.module_kept_var_idx)
    named = dict(zip(used, parameters[len(exported.platforms) > 1 :], strict=True))
    spellings = [_argument_spellings(module, used), _result_spellings(entry)]
    input_tree, output_tree = with_stand_ins([exported.in_tree, exported.out_tree], spellings)
    args, _ = jax.tree.unflatten(input_tree, range(len(exported.in_avals)))
    types = _with_constraints([*exported.in_avals, *exported.out_avals], entry)
    return ImportedModel(
        bytecode=to_bytecode(module),
        platforms=tuple(exported.platforms),
        input_tree=input_tree,
        input_types=types[: len(exported.in_avals)],
        used_inputs=used,
        output_tree=output_tree,
        output_types=types[len(exported.in_avals) :],
        argument_names=_names([next((named[i] for i in jax.tree.leaves(arg) if i in named), None) for arg in args]),
    )


def _argument_spellings(module: ir.Module, used: Sequence[int]) -> dict[int, str]:
    """With symbolic shapes, only the function that `@main` wraps has them. Sizes come before its arrays."""
    function = _functions(module).get("_wrapped_jax_export_main") or _entry_function(module, "the export")
    pairs = zip(reversed(used), reversed(list(function.regions[0].blocks[0].arguments)), strict=False)
    return {position: str(each.location).removeprefix('loc("').removesuffix('")') for position, each in pairs}


def _result_spellings(entry: ir.Operation) -> dict[int, str]:
    results = enumerate(entry.opview.res_attrs or ())
    return {position: each["jax.result_info"].value for position, each in results if "jax.result_info" in each}


def _with_constraints(values: Sequence[Any], entry: ir.Operation) -> tuple[jax.ShapeDtypeStruct, ...]:
    """Serializing drops the constraints of a scope, but the messages of the entry's assertions quote them."""
    messages = [
        each.attributes["error_message"].value for each in operations(entry) if "error_message" in each.attributes
    ]
    constraints: list[str] = []
    for quoted in filter(None, map(_QUOTED_CONSTRAINT.search, messages)):
        # JAX also asserts what it derived from a constraint, and refuses to be told both.
        with suppress(ValueError, NotImplementedError):
            jax.export.SymbolicScope([*constraints, quoted[1]])
            constraints.append(quoted[1])
    scope = jax.export.SymbolicScope(constraints)
    shapes = [jax.export.symbolic_shape(",".join(map(str, value.shape)), scope=scope) for value in values]
    return tuple(jax.ShapeDtypeStruct(shape, value.dtype) for shape, value in zip(shapes, values, strict=True))


def _from_module(bytecode: bytes, origin: str) -> ImportedModel:
    module = ir.Module.parse(bytecode)
    entry = _entry_function(module, origin)
    _keep_what_is_called(module, entry)
    signature = ir.FunctionType(entry.attributes["function_type"].value)
    inputs = tuple(_array_type(tensor, entry) for tensor in signature.inputs)
    outputs = tuple(_array_type(tensor, entry) for tensor in signature.results)
    return ImportedModel(
        bytecode=to_bytecode(module),
        platforms=(),
        input_tree=jax.tree.structure((inputs, {})),
        input_types=inputs,
        used_inputs=tuple(range(len(inputs))),
        output_tree=jax.tree.structure(outputs[0] if len(outputs) == 1 else outputs),
        output_types=outputs,
        argument_names=_names(list(entry.regions[0].blocks[0].arguments)),
    )


def _functions(module: ir.Module) -> dict[str, ir.Operation]:
    found = [view.operation for view in module.body.operations if view.operation.name == "func.func"]
    return {function.attributes["sym_name"].value: function for function in found if len(function.regions[0].blocks)}


def _entry_function(module: ir.Module, origin: str) -> ir.Operation:
    """`@main`, or else the only public function."""
    functions = _functions(module)
    public = [
        name
        for name, each in functions.items()
        if "sym_visibility" not in each.attributes or each.attributes["sym_visibility"].value == "public"
    ]
    if "main" not in functions and len(public) != 1:
        found = f", only {', '.join(f'@{name}' for name in functions)}" if functions else ""
        raise InputError(f"{origin} has no function @main{found}", hint="name the function to compile @main")
    return functions["main" if "main" in functions else public[0]]


def _keep_what_is_called(module: ir.Module, entry: ir.Operation) -> None:
    """Also renames the entry function to `@main`."""
    functions, checked = _functions(module), set()

    def visit(name: str, callers: tuple[str, ...]) -> None:
        for operation in operations(functions[name]):
            for callee in _callees(operation):
                where = source_line(operation.location)
                if callee not in functions:
                    raise InputError(f"the function @{callee} has no body", where=where, hint="define it in the file")
                if callee in (*callers, name):
                    raise UnsupportedError(
                        f"@{callee} is recursive, so its stack has no bound", where=where, hint="use stablehlo.while"
                    )
                if callee not in checked:
                    visit(callee, (*callers, name))
        checked.add(name)

    visit(entry.attributes["sym_name"].value, ())
    for operation in [view.operation for view in module.body.operations]:
        called = operation.name == "func.func" and operation.attributes["sym_name"].value in checked
        if not called and operation.name != "sdy.mesh":
            operation.erase()
    entry.attributes["sym_name"] = ir.StringAttr.get("main")


def _callees(operation: ir.Operation) -> list[str]:
    attributes = operation.attributes
    if "called_computations" in attributes:
        return [reference.value for reference in attributes["called_computations"]]
    return [attributes[name].value for name in ("callee", "decomposition") if name in attributes]


def _array_type(tensor: ir.Type, entry: ir.Operation) -> jax.ShapeDtypeStruct:
    dtypes = {mlir.dtype_to_ir_type(np.dtype(name)): np.dtype(name) for name in DTYPES}
    if isinstance(tensor, ir.RankedTensorType) and tensor.has_static_shape and tensor.element_type in dtypes:
        return jax.ShapeDtypeStruct(tuple(tensor.shape), dtypes[tensor.element_type])
    raise UnsupportedError(
        f"an argument or result of type {tensor} cannot be compiled",
        where=source_line(entry.location),
        hint="use tensors of fixed shape, of bool, 8- to 64-bit integers, 16- to 64-bit floats or complex numbers; "
        "dynamic shapes need the names that a serialized jax.export.Exported holds",
    )


def _names(parameters: Sequence[ir.Value | None]) -> tuple[str, ...]:
    """JAX leaves the Python spelling of each leaf, such as `state['position']`, in its location."""
    found = [
        None if each is None else re.match(r'loc\("([A-Za-z_]\w*)[\[."](?!.*":\d)', str(each.location))
        for each in parameters
    ]
    stems = [match[1] if match and not keyword.iskeyword(match[1]) else "" for match in found]
    return tuple(
        stem if stem and stems.count(stem) == 1 and not stem.startswith("argument_") else f"argument_{position}"
        for position, stem in enumerate(stems)
    )


def _lower_call(context: mlir.LoweringRuleContext, *operands: ir.Value, model: ImportedModel) -> Any:
    module, leading = ir.Module.parse(model.bytecode), []
    if len(model.platforms) > 1:
        choices = (*context.module_context.platforms, *_PREFERRED_PLATFORMS, *model.platforms)
        index = model.platforms.index(next(name for name in choices if name in model.platforms))
        select_platform(module, index)
        bits = _functions(module)["main"].regions[0].blocks[0].arguments[0].type.element_type.width
        leading.append(stablehlo.constant(ir.DenseElementsAttr.get(np.array(index, f"int{bits}"))))
    main = ir.FunctionType(_functions(module)["main"].attributes["function_type"].value)
    if symbols_in(model.input_types):
        # Makes JAX refine the shapes before XLA sees them.
        context.module_context.shape_poly_state.uses_dim_vars = True
    name = mlir.merge_mlir_modules(
        context.module_context.module, "imported", module, dst_symtab=context.module_context.symbol_table
    )
    arguments = list(map(_cast, [*leading, *operands], main.inputs))
    results = func.CallOp(list(main.results), ir.FlatSymbolRefAttr.get(name), arguments).results
    return [_cast(result, _refined(result.type, aval)) for result, aval in zip(results, context.avals_out, strict=True)]


def _cast(value: ir.Value, to: ir.Type) -> ir.Value:
    return value if value.type == to else stablehlo.convert(to, value)


def _refined(tensor: ir.RankedTensorType, aval: Any) -> ir.Type:
    known = [size if isinstance(size, int) else ir.ShapedType.get_dynamic_size() for size in aval.shape]
    return ir.RankedTensorType.get([*known, *tensor.shape[len(known) :]], tensor.element_type)


def _output_types(*operands: Any, model: ImportedModel) -> list[Any]:
    """A model with symbolic shapes is called with those, or, to verify it, with fixed ones."""
    shapes = [each.shape for each in model.output_types]
    if symbols_in(model.input_types) and not symbols_in(operands):
        dimensions = tuple(Variable(name, 1, 2**31 - 1) for name in symbols_in(model.input_types))
        inputs = tuple(
            stored_leaf("", jax.ShapeDtypeStruct(each.shape, bool), dimensions) for each in model.input_types
        )
        values = Signature(inputs, (), {}, dimensions).solve(dict(enumerate(each.shape for each in operands)))
        shapes = [tuple(evaluate(size, values) for size in to_shape(shape, dimensions)) for shape in shapes]
    return [jax.core.ShapedArray(shape, each.dtype) for shape, each in zip(shapes, model.output_types, strict=True)]


_call = Primitive("imported_model")
_call.multiple_results = True
_call.def_abstract_eval(_output_types)
mlir.register_lowering(_call, _lower_call)
