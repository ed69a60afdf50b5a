"""All that whole models need of torch's private interfaces."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import fx

# Inductor would break these up at once. Whole, they are readable, and alike in every version.
_KEPT_WHOLE = (
    *("mm", "addmm", "bmm", "baddbmm", "index_copy", "masked_fill", "tril", "triu", "stack"),
    *("silu", "gelu", "hardswish", "hardsigmoid", "hardtanh", "leaky_relu", "elu", "mish"),
    *("softplus", "clamp", "_softmax", "_log_softmax", "_safe_softmax", "nll_loss_forward"),
    *("native_layer_norm", "native_group_norm", "_fused_rms_norm", "max_pool2d_with_indices"),
    *("_native_batch_norm_legit_no_training", "upsample_nearest2d", "upsample_bilinear2d"),
    *("silu_backward", "gelu_backward", "threshold_backward", "native_layer_norm_backward"),
    *("_softmax_backward_data", "_log_softmax_backward_data", "nll_loss_backward"),
    "embedding_dense_backward",
)
# The partitioner and checkpointing decide by these what is saved for the backward pass.
_INHERITED = ("partitioner_tag", "recompute", "ac_graph_id", "seq_nr", "custom")
_INHERITED += ("stack_trace", "nn_module_stack", "original_aten")  # type: ignore[assignment]
_HOOK = "joint_custom_pre_pass"
_RECOMPILES = 64  # a dynamic cache and a few shapes of prompt pass torch's own limit


def hint(size: Any) -> Any:
    """The value that a size has in the call being compiled. None if it depends on the data."""
    return size.node.hint if isinstance(size, torch.SymInt) else size


def is_same(one: Any, other: Any) -> bool:
    """Whether two constants, sizes or lists of them are equal at every size. It adds no guard."""
    from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(is_same, one, other))
    if isinstance(one, torch.SymInt) or isinstance(other, torch.SymInt):
        are_sizes = isinstance(one, torch.SymInt | int) and isinstance(other, torch.SymInt | int)
        with disable_proxy_modes_tracing():  # or the comparison would join a trace
            return are_sizes and statically_known_true(one == other)
    return bool(one == other)


def is_marked_dynamic(inputs: Sequence[Any]) -> bool:
    """torch refuses to fix a size that the user has marked."""
    return any(getattr(each, "_dynamo_dynamic_indices", None) for each in inputs)


def formula(size: torch.SymInt, meanings: Mapping[str, tuple[str, int]] | None = None) -> str:
    """As Python. A symbol can mean another name plus a number, or with no name just the number."""
    import sympy
    from torch.utils._sympy.printers import PythonPrinter

    def meant(name: str, offset: int) -> Any:
        return (sympy.Symbol(name, integer=True, positive=True) if name else sympy.S.Zero) + offset

    expression, known = size.node.expr, meanings or {}
    changes = {s: meant(*known[s.name]) for s in expression.free_symbols if s.name in known}
    return str(PythonPrinter().doprint(expression.xreplace(changes)))


def is_lower_triangle(mask: fx.Node) -> bool:
    """Computes a mask that depends on no tensor, at the sizes of the call being compiled."""

    @functools.cache
    def computed(node: fx.Node) -> Any:
        if isinstance(node.meta["val"], torch.SymInt):
            return hint(node.meta["val"])
        args, kwargs = fx.map_arg((node.args, node.kwargs), computed)
        on_cpu = {"device": "cpu"} if "device" in kwargs else {}
        return node.target(*args, **{**kwargs, **on_cpu})  # type: ignore[operator]

    with outside_tracing():
        return bool(((values := computed(mask)) == torch.ones_like(values).tril()).all())


def input_paths(module: fx.GraphModule) -> list[str]:
    """Where dynamo found each input of its graph, such as `L['self']._parameters['weight']`."""
    sources = (node.meta["grapharg"].source for node in module.graph.find_nodes(op="placeholder"))
    names = (getattr(source, "name", "") for source in sources)
    return [name() if callable(name) else name for name in names]


def input_place(node: fx.Node) -> int | None:
    """Among dynamo's inputs. None for a gradient."""
    description = node.meta.get("desc")
    return getattr(description, "idx", None) if "Plain" in type(description).__name__ else None


def name_of(operator: object) -> str:
    """Without its overload. Empty for the target of an input or an output."""
    return getattr(operator, "__name__", "").partition(".")[0]


def is_backward(node: fx.Node) -> bool:
    return node.meta.get("partitioner_tag") == "is_backward"


def adds_gradients(node: fx.Node) -> bool:
    return bool(node.meta.get("is_gradient_acc"))


def named_arguments(node: fx.Node) -> dict[str, Any]:
    """Without those that the call leaves to their defaults."""
    return {**dict(zip(_argument_names(node), node.args, strict=False)), **node.kwargs}


def set_argument(node: fx.Node, name: str, value: Any) -> None:
    """Nothing else is named, since Inductor's rules for layouts go by place."""
    arguments = node.target._schema.arguments  # type: ignore[union-attr]
    place = _argument_names(node).index(name)
    if name in node.kwargs or arguments[place].kwarg_only:
        node.update_kwarg(name, value)
    else:
        node.args += tuple(each.default_value for each in arguments[len(node.args) : place + 1])
        node.update_arg(place, value)


def _argument_names(node: fx.Node) -> list[str]:
    return [argument.name for argument in node.target._schema.arguments]  # type: ignore[union-attr]


def run_on(node: fx.Node, values: Sequence[Any]) -> Any:
    """Its operator, with a value for each of its `all_input_nodes`."""
    given = dict(zip(node.all_input_nodes, values, strict=True))
    args, kwargs = fx.map_arg((node.args, node.kwargs), given.__getitem__)
    return node.target(*args, **kwargs)  # type: ignore[operator]


def outside_tracing() -> Any:
    from torch.utils._python_dispatch import _disable_current_modes

    return _disable_current_modes()


def without_autocast() -> Any:
    return torch._C._DisableAutocast()


@contextmanager
def fresh_compiler() -> Iterator[list[str]]:
    """Forgets what was compiled before and within it. At its end the list has each graph break."""
    from torch._dynamo.utils import counters

    torch.compiler.reset()
    counters["graph_break"].clear()
    breaks: list[str] = []
    try:
        yield breaks
    finally:
        breaks += (reason.strip().partition("\n")[0] for reason in counters["graph_break"])
        torch.compiler.reset()


def mark_static(tensor: torch.Tensor) -> None:
    torch._dynamo.mark_static_address(tensor)


def allow_for_models() -> None:
    config: Any = torch._dynamo.config
    config.recompile_limit = max(config.recompile_limit, _RECOMPILES)
    if hasattr(config, "skip_fwd_side_effects_in_bwd_under_checkpoint"):
        config.skip_fwd_side_effects_in_bwd_under_checkpoint = True


def compile_with(
    module: fx.GraphModule,
    inputs: Sequence[Any],
    edit: Callable[[fx.Graph], None],
    shortcut: Callable[[fx.GraphModule], Callable[..., Any] | None] = lambda _: None,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Any:
    """Compiles as Inductor does, but `edit` first gets both passes as one graph.

    In inference without CUDA graphs, `shortcut` may give what runs in the place of Inductor's code.
    """
    from torch._functorch._aot_autograd.utils import make_boxed_func
    from torch._inductor import config, list_mode_options
    from torch._inductor.compile_fx import compile_fx, compile_fx_inner
    from torch._inductor.decomposition import select_decomp_table

    table: dict[Any, Any] = select_decomp_table()
    kept = {op for op in table if name_of(op) in _KEPT_WHOLE}
    patches = {**(list_mode_options(mode) if mode else {}), **(options or {})}
    users_own = patches.get(_HOOK, config.joint_custom_pre_pass)

    def run(graph: fx.Graph) -> None:
        edit(graph)
        for node in [node for node in graph.nodes if node.target in kept]:
            decompose(node)
        graph.owning_module.recompile()  # type: ignore[union-attr]
        if users_own:
            users_own(graph)

    def generate(edited: fx.GraphModule, examples: Sequence[Any], **settings: Any) -> Any:
        is_plain = settings.get("is_inference") and not settings.get("cudagraphs")
        if is_plain and (function := shortcut(edited)):
            return make_boxed_func(function)
        return compile_fx_inner(edited, examples, **settings)

    patches |= editing_options(run, cache_key=None if users_own else "kerneltui")
    others = {op: table[op] for op in table.keys() - kept}
    # A hit in this cache would skip the pass. Inductor's own is keyed by the edited graph.
    with torch._functorch.config.patch(enable_autograd_cache=False):
        return compile_fx(
            module, inputs, inner_compile=generate, config_patches=patches, decompositions=others
        )


def editing_options(edit: Callable[[fx.Graph], None], cache_key: str | None) -> dict[str, Any]:
    """Inductor's options under which `edit` gets both passes as one graph."""
    from torch._inductor.custom_graph_pass import CustomGraphPass

    class Pass(CustomGraphPass):
        def __call__(self, graph: fx.Graph) -> None:
            edit(graph)

        def uuid(self) -> Any:
            return cache_key

    return {_HOOK: Pass()}


def eager_backend(
    edit: Callable[[fx.Graph], None], is_decomposed: Callable[[str], object], mode: Any
) -> Callable[..., Any]:
    """It runs the edited graph with eager torch's own operators, under `mode`."""
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch._aot_autograd.utils import make_boxed_func
    from torch._functorch.partitioners import default_partition
    from torch._inductor.decomposition import select_decomp_table

    def partition(joint: fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
        edit(joint.graph)
        return default_partition(joint, *args, **kwargs)

    def interpret(module: fx.GraphModule, _: Any) -> Any:
        def run(*inputs: Any) -> Any:
            with mode or nullcontext():
                return module(*inputs)

        edit(module.graph)  # a graph for inference is not partitioned
        return make_boxed_func(run)

    table = select_decomp_table().items()
    chosen = {op: steps for op, steps in table if is_decomposed(getattr(op, "__name__", ""))}
    backend = aot_autograd(fw_compiler=interpret, partition_fn=partition, decompositions=chosen)
    return lambda module, inputs, **_: backend(module, inputs)


def insert_call(
    before: fx.Node, function: Callable[..., Any], given: Sequence[fx.Node], mutates: bool = False
) -> Any:
    """Traces `function` on the values of `given` into the graph, and gives its results' nodes.

    If it `mutates` its arguments, the graph gets their new values, and stays functional.
    """
    from torch._subclasses.functional_tensor import FunctionalTensorMode, dispatch_functionalize

    if mutates:
        function = dispatch_functionalize(function, FunctionalTensorMode())
    return _inlined(_traced(function, given, before.graph), given, before)


def decompose(node: fx.Node) -> None:
    """As Inductor would have."""
    given = node.all_input_nodes
    traced = _traced(lambda *values: run_on(node, values), given, node.graph)
    if [n.target for n in traced.nodes if n.op == "call_function"] == [node.target]:
        return
    result = _inlined(traced, given, node)
    if isinstance(result, fx.Node):
        node.replace_all_uses_with(result)
    for item in list(node.users):
        if (replacement := result[item.args[1]]) is not None:
            item.replace_all_uses_with(replacement)
        node.graph.erase_node(item)
    node.graph.erase_node(node)


def _traced(function: Callable[..., Any], given: Sequence[fx.Node], graph: fx.Graph) -> fx.Graph:
    from torch._inductor.decomposition import select_decomp_table
    from torch.fx.experimental.proxy_tensor import make_fx

    with modes_of(graph):
        values = [node.meta["val"] for node in given]
        traced: fx.Graph = make_fx(function, select_decomp_table())(*values).graph
    traced.eliminate_dead_code()
    return traced


@contextmanager
def modes_of(graph: fx.Graph) -> Iterator[None]:
    """The modes under which this graph was traced, without autograd, which has had its turn."""
    from torch._dispatch.python import enable_python_dispatcher
    from torch._guards import detect_fake_mode

    mode: Any = detect_fake_mode([node.meta.get("val") for node in graph.nodes][:64])
    with mode, enable_python_dispatcher(), torch.no_grad(), without_autocast():
        yield


def _inlined(traced: fx.Graph, given: Sequence[fx.Node], before: fx.Node) -> Any:
    copies = dict(zip(traced.find_nodes(op="placeholder"), given, strict=True))
    inherited = {key: before.meta[key] for key in _INHERITED if key in before.meta}
    with before.graph.inserting_before(before):
        for node in traced.nodes:
            if node.op == "get_attr":
                raise NotImplementedError(f"{before.target} decomposes into a constant")
            if node.op == "call_function":
                copies[node] = before.graph.node_copy(node, copies.__getitem__)
                copies[node].meta |= inherited
    return fx.map_arg(traced.find_nodes(op="output")[0].args[0], copies.__getitem__)
