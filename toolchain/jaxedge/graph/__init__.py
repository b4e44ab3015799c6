"""A small typed graph read from StableHLO, and the passes that simplify it."""

from jaxedge.base.limits import MAX_PLAIN_PARAMETER
from jaxedge.base.options import Options
from jaxedge.frontend import Traced
from jaxedge.graph.bands import skip_zero_bands
from jaxedge.graph.blocking import combine_in_blocks
from jaxedge.graph.complex_splitting import split_complex
from jaxedge.graph.dead_channels import remove_dead_channels
from jaxedge.graph.half_totals import widen_half_totals
from jaxedge.graph.indexed_sums import add_pieces_in_place
from jaxedge.graph.lengths import bind_lengths
from jaxedge.graph.loops import remove_unused_results
from jaxedge.graph.low_rank import multiply_by_factors
from jaxedge.graph.nodes import Block, Value
from jaxedge.graph.padded_inputs import pad_in_windows
from jaxedge.graph.padding import expose_padding
from jaxedge.graph.precomputing import precompute
from jaxedge.graph.printer import format_graph
from jaxedge.graph.reader import read_module
from jaxedge.graph.rewrite import remove_dead_nodes
from jaxedge.graph.scaling import fold_scales
from jaxedge.graph.scan_fusion import fuse_scans
from jaxedge.graph.shared_constants import share_constants
from jaxedge.graph.simplify import simplify
from jaxedge.graph.sorting_networks import sort_by_networks
from jaxedge.graph.straight_through import remove_straight_through
from jaxedge.graph.triangles import read_triangles_in_place
from jaxedge.hardware.target import Target
from jaxedge.ir.dtypes import BOOL

__all__ = ["build_graph", "format_graph"]


def build_graph(traced: Traced, target: Target, options: Options) -> Block:
    """A block with a parameter for every input of the signature, and a result for every output."""
    inputs = traced.signature.inputs
    types = [(inputs[i].shape, inputs[i].dtype) for i in traced.used_inputs]
    symbols = [((length.as_size() + 1, 0), BOOL) for length in traced.lengths]
    block = read_module(traced.module, [*types, *symbols], traced.held_arrays)
    if traced.lengths:
        block.parameters = block.parameters[: len(types)]
        block = bind_lengths(block, traced.lengths)
    used = dict(zip(traced.used_inputs, block.parameters, strict=True))
    block.parameters = tuple(used.get(i) or Value(leaf.shape, leaf.dtype) for i, leaf in enumerate(inputs))

    (block,) = share_constants([block])
    # Calibration runs the graph, so its roundings must not depend on the target.
    block = split_complex(block, options.assume_finite, scalar=not (target.vector or options.quantize))
    block = remove_unused_results(simplify(widen_half_totals(block)))
    if options.quantize:
        block = _prepared_for_quantizing(block)
    elif options.tuned:
        block = _tuned(block, target, options)
    else:
        block = precompute(block, large_tables=options.optimize == "speed")
    if options.tuned:
        block = read_triangles_in_place(block)
    # Firmware cannot reach these, and a parameter file with weights that are not finite is refused.
    hidden = [
        position
        for position in traced.signature.parameters
        if options.quantize or block.parameters[position].capacity > MAX_PLAIN_PARAMETER
    ]
    return simplify(combine_in_blocks(expose_padding(block, options.assume_finite, hidden)))


def _prepared_for_quantizing(block: Block) -> Block:
    """The layers and their weights must not depend on the target or on tuning, or the bits would."""
    block = precompute(multiply_by_factors(remove_straight_through(block)), large_tables=True)
    return pad_in_windows(fold_scales(remove_dead_channels(remove_dead_nodes(block), is_finite=True)))


def _tuned(block: Block, target: Target, options: Options) -> Block:
    block = precompute(multiply_by_factors(block), large_tables=options.optimize == "speed")
    block = remove_dead_nodes(fold_scales(remove_dead_channels(remove_dead_nodes(block), options.assume_finite)))
    block = skip_zero_bands(block, options.assume_finite, density=0.08 if target.vector else 0.35)
    block = fuse_scans(add_pieces_in_place(block), has_vectors=bool(target.vector))
    return sort_by_networks(block) if options.optimize == "speed" else block
