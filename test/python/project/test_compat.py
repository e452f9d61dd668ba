"""PyTorch's private names: all stand in one module, and each does what Braze relies on."""

import ast
import inspect
import re

import pytest
import torch
from processes import ROOT
from torch import nn

from braze._torch import compat

aten = torch.ops.aten
PACKAGE = ROOT / "python" / "braze"
# Python's own, which are documented.
STANDARD_NAMES = {"_asdict", "_fields", "_getframe", "_make", "_replace"}
# The private names of other libraries stay in their adapters.
ADAPTERS = {
    "_current_fx_name",
    "_detect_anomaly",
    "_num_graphs",
    "_num_ready_batches_reached",
    "_should_accumulate",
    "_skip_backward",
}


def is_private(name):
    return bool(re.fullmatch(r"_[a-zA-Z]\w*", name))


def list_defined(tree):
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Name(name, ast.Store()):
                yield name
            case ast.Attribute(ast.Name("self"), name, ast.Store()):
                yield name


def list_used(tree):
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(attr=name):
                yield name
            case ast.Call(ast.Name("getattr" | "hasattr" | "setattr"), [_, ast.Constant(name), *_]):
                yield name


def list_paths(tree):
    """The dotted names that start at `torch`, whether as code, as an import or as text."""
    for node in ast.walk(tree):
        match node:
            case ast.Attribute():
                yield ast.unparse(node)
            case ast.Constant(str(text)) | ast.alias(text):
                yield text
            case ast.ImportFrom(module, names):
                yield from (f"{module}.{each.name}" for each in names)


def test_no_other_module_has_a_private_name():
    paths = (x for x in PACKAGE.rglob("*.py") if x.name != "compat.py")
    trees = {path.relative_to(PACKAGE): ast.parse(path.read_text()) for path in paths}
    own = {name for tree in trees.values() for name in list_defined(tree)}
    own |= {x.stem for x in PACKAGE.iterdir()} | STANDARD_NAMES | ADAPTERS
    found = set()
    for path, tree in trees.items():
        found |= {(str(path), x) for x in list_used(tree) if is_private(x) and x not in own}
        rooted = (x for x in list_paths(tree) if re.fullmatch(r"(torch|Tensor|aten)(\.\w+)+", x))
        found |= {(str(path), x) for x in rooted if any(map(is_private, x.split(".")))}
    assert not found


def test_every_name_has_a_contract():
    tree = ast.parse(inspect.getsource(compat))
    names = {x.name for x in tree.body if isinstance(x, (ast.FunctionDef, ast.ClassDef))}
    assignments = (x for x in tree.body if isinstance(x, (ast.Assign, ast.AnnAssign)))
    assigned = (x for each in assignments for x in ast.walk(each))
    names |= {x.id for x in assigned if type(x) is ast.Name and type(x.ctx) is ast.Store}
    with open(__file__) as own:
        tested = set(re.findall(r"compat\.(\w+)", own.read()))
    assert {name for name in names - tested if not is_private(name)} == {"Table"}


class Log(compat.DispatchMode):
    def __init__(self):
        super().__init__()
        self.ops = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.ops.append(func)
        return func(*args, **(kwargs or {}))


def test_containers():
    value = {"a": [torch.ones(1), 2]}
    assert compat.tree_leaves(value) == compat.tree_flatten(value)[0] == value["a"]
    assert compat.tree_map(type, value) == {"a": [torch.Tensor, int]}
    assert compat.tree_map_only(torch.Tensor, len, value) == {"a": [1, 2]}
    node = compat.find_pytree_node(dict)
    assert node.unflatten_fn(*node.flatten_fn(value)) == value
    assert compat.find_pytree_node(Log) is None


def test_dispatch_modes():
    x = torch.ones(2, 2)
    with Log() as log:
        with compat.without_modes():
            x.neg()
        with compat.below_autograd():
            nn.functional.linear(x, x)
        with compat.with_python_composites():
            x.matmul(x)
    assert log.ops == [compat.aten.linear.default, aten.mm.default]


def test_a_view_can_be_kept_from_autograd():
    x = torch.ones(2, 2)
    with compat.below_view_tracking():
        view = x.t()
    assert compat.get_base(view) is view
    assert compat.get_base(x.t()) is x


def test_torch_function_can_be_turned_off():
    class Loud(torch.Tensor):
        @classmethod
        def __torch_function__(cls, *_, **__):
            return "heard"

    class Quiet(torch.Tensor):
        __torch_function__ = compat.NO_TORCH_FUNCTION

    loud, quiet = (torch.ones(1).as_subclass(kind) for kind in (Loud, Quiet))
    assert loud.neg() == "heard"
    assert type(quiet.neg()) is torch.Tensor
    for context in (compat.without_torch_function, compat.without_subclass_torch_function):
        with context():
            assert type(loud.neg()) is torch.Tensor


def test_transforms_are_noticed():
    seen = [compat.is_transforming()]
    torch.vmap(lambda x: seen.append(compat.is_transforming()) or x)(torch.ones(2))
    with torch.autograd.forward_ad.dual_level():
        seen.append(compat.is_in_forward_mode())
    assert [*seen, compat.is_in_forward_mode()] == [False, True, True, False]


def test_operators():
    assert compat.find_schema(aten.add_.Tensor).is_mutable
    assert compat.find_schema(len) is None
    assert compat.name_operator(aten.add.Tensor) == "aten::add.Tensor"
    assert compat.name_operator(aten.add) == "aten::add"
    x = torch.ones(1)
    assert compat.resolve_overload(aten.add, (x, x), {"alpha": 2}) is aten.add.Tensor
    assert compat.resolve_overload(aten.add, (x,), {}) is None
    with pytest.raises(RuntimeError, match="a message"):
        compat.ASSERT(x * 0, "a message")
    assert "aten::add.Tensor" in compat.list_operator_names()
    assert [compat.is_dispatched(x) for x in (aten.add.Tensor, aten.add.int)] == [True, False]
    assert [compat.is_composite(x) for x in (aten.linear.default, aten.mm.default)] == [True, False]
    assert compat.find_decomposition(aten.silu.default)(torch.zeros(1)) == 0


def test_the_operators_behind_modules():
    with Log() as log:
        nn.EmbeddingBag(2, 2)(torch.tensor([[0, 1]]))
    assert compat.EMBEDDING_BAG_WITH_GRADIENT in log.ops
    assert compat.IS_MASK_LEFT_ALIGNED.__name__ in inspect.getsource(nn.TransformerEncoder.forward)
    for op in (compat.PACK_PADDED_SEQUENCE, compat.PAD_PACKED_SEQUENCE):
        assert op.__name__ in inspect.getsource(nn.utils.rnn)
    assert [x.overloadpacket.__name__ for x in compat.PACKING_OPERATORS] == [
        compat.PACK_PADDED_SEQUENCE.__name__,
        compat.PAD_PACKED_SEQUENCE.__name__,
    ]
    assert "philox_seed" in str(compat.find_schema(compat.FLASH_ATTENTION_GRADIENT))


def test_a_determinant_factorizes_the_transpose_of_a_contiguous_matrix():
    x = torch.randn(3, 3)
    for op in compat.DETERMINANTS:
        torch.testing.assert_close(op(x)[-2], torch.linalg.lu_factor(x.mT).LU)
        torch.testing.assert_close(op(x.mT)[-2], torch.linalg.lu_factor(x.mT).LU)


def test_a_wrapper_has_a_layout_and_no_memory():
    class Wrapper(torch.Tensor):
        __torch_dispatch__ = classmethod(lambda _, op, *__: op is compat.CAN_TAKE_DATA)

    x = compat.make_wrapper(Wrapper, (2, 3), (1, 2), torch.int8)
    assert (type(x), x.shape, x.stride(), x.dtype) == (Wrapper, (2, 3), (1, 2), torch.int8)
    with pytest.raises(RuntimeError):
        x.data_ptr()
    x.data = compat.make_wrapper(Wrapper, (6,), (1,), torch.int8)
    assert x.shape == (6,)


def test_storages_views_and_versions():
    x = torch.ones(2)
    storage = x.untyped_storage()
    users, view = compat.count_storage_users(storage), x[1:]
    assert compat.count_storage_users(storage) == users + 1
    numbers = [compat.identify_storage(each.untyped_storage()) for each in (x, view, x + 1)]
    assert numbers[0] == numbers[1] != numbers[2]
    assert compat.get_base(view) is compat.get_base(x) is x
    compat.set_version(x, 7)
    view.neg_()
    assert compat.get_version(x) == 8


def test_the_parts_of_an_uncoalesced_matrix():
    matrix = torch.sparse_coo_tensor([[1, 1]], [2.0, 3.0], check_invariants=True)
    assert [x.tolist() for x in compat.get_coo_parts(matrix)] == [[[1, 1]], [2.0, 3.0]]


def test_the_attributes_of_every_module():
    assert vars(torch.nn.ReLU()).keys() - compat.MODULE_INTERNALS == {"inplace"}


def test_the_hooks_of_a_tensor():
    x = torch.ones(1, requires_grad=True)
    x.register_hook(torch.neg)
    x.register_post_accumulate_grad_hook(id)
    assert [list(getattr(x, name).values()) for name in compat.HOOK_TABLES] == [[torch.neg], [id]]


def test_a_gradient_knows_its_forward_node():
    y = torch.ones(1, requires_grad=True).exp()
    number, seen = compat.get_last_node_number(), [compat.find_running_node_number()]
    y.register_hook(lambda _: seen.append(compat.find_running_node_number()))
    y.backward()
    assert seen == [None, number]


def test_autograd_can_replay_a_view():
    base = torch.ones(2, 3, requires_grad=True).clone()
    with compat.replaying_views(True):
        row = base[0]
    base.neg_()
    assert row.grad_fn.name() == "SelectBackward0"


def test_the_tables_of_a_module():
    module = nn.Sequential(norm := nn.BatchNorm1d(1))
    assert [list(vars(module)[name]) for name in compat.MODULE_TABLES] == [[], [], ["0"]]
    parameters, buffers, attributes = compat.list_tensor_tables(norm)
    assert parameters["bias"] is norm.bias
    assert buffers["running_var"] is norm.running_var
    assert attributes is vars(norm)


def test_the_hooks_of_a_module():
    module, callers = nn.Identity(), []

    def hook(*_):
        callers.extend(x.frame for x in inspect.stack() if x.frame.f_code is compat.MODULE_CALL)

    registrations = {
        module: ("forward_pre", "forward", "full_backward_pre", "full_backward"),
        None: ("forward_pre", "forward", "full_backward_pre", "backward"),
    }
    for owner, kinds in registrations.items():
        tables = compat.list_forward_hooks(owner) + compat.list_backward_hooks(owner)
        for table, kind in zip(tables, kinds, strict=True):
            if owner is not None or kind != "backward":  # That one leaves a global flag behind.
                home, prefix = (nn.modules.module, "module_") if owner is None else (owner, "")
                with getattr(home, f"register_{prefix}{kind}_hook")(hook):
                    assert list(table.values()) == [hook]
    module.register_forward_hook(hook)
    module(0)
    assert callers[0].f_locals["self"] is module


@pytest.mark.filterwarnings("error")
def test_the_hooks_and_the_mark_of_an_optimizer():
    from torch.optim import optimizer as every_optimizer

    optimizer = torch.optim.SGD([nn.Parameter(torch.ones(1))])
    for moment, table in zip(("pre", "post"), compat.list_global_step_hooks(), strict=True):
        with getattr(every_optimizer, f"register_optimizer_step_{moment}_hook")(print):
            assert list(table.values()) == [print]
    scheduler, names = torch.optim.lr_scheduler.StepLR(optimizer, 1), set(vars(optimizer))
    compat.note_step(optimizer)
    assert vars(optimizer).keys() - names == set(compat.OPTIMIZER_MARKS)
    scheduler.step()


def test_a_fused_optimizer_unscales_its_own_gradients():
    parameters = [nn.Parameter(torch.ones(1))]
    assert vars(torch.optim.SGD(parameters, fused=True))[compat.UNSCALES_GRADIENTS]
    assert compat.UNSCALES_GRADIENTS not in vars(torch.optim.SGD(parameters))


def test_operators_can_be_kept_out_of_a_profile():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        with compat.without_profiler():
            torch.ones(2).sin()
        torch.ones(2).cos()
    assert {x.name for x in profile.events()} & {"aten::sin", "aten::cos"} == {"aten::cos"}


def test_the_operators_that_read_a_number():
    assert [op(torch.tensor(2)) for op in compat.READING_A_NUMBER] == [2, 2, True]


def test_the_communication_hooks_of_a_wrapper():
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    try:
        wrapper = nn.parallel.DistributedDataParallel(nn.Linear(1, 1))
        assert not compat.has_communication_hooks(wrapper)
        wrapper.register_comm_hook(None, lambda _, bucket: None)
        assert compat.has_communication_hooks(wrapper)
    finally:
        torch.distributed.destroy_process_group()


def test_fake_tensors_with_unknown_sizes():
    with compat.make_fake_mode() as mode:
        size = mode.shape_env.create_unbacked_symint()
        compat.assume(size >= 3)
        x = torch.empty(size)
    assert type(x) is compat.FakeTensor
    assert x.shape[0] > 2


def test_what_an_exported_graph_holds(tmp_path):
    class Model(nn.Module):
        def forward(self, x):
            return x.view(2, -1) * torch.sym_sqrt(x.shape[0])

    shapes = ({0: torch.export.Dim.AUTO},)
    program = torch.export.export(Model(), (torch.ones(8),), dynamic_shapes=shapes)
    assert "sqrt" in (compat.name_math_function(node.target) for node in program.graph.nodes)
    torch.export.save(program, tmp_path / "model.pt2")
    assert "% 2" in "".join(compat.list_saved_guards(torch.export.load(tmp_path / "model.pt2")))


def test_a_dynamo_backend_gets_aten_graphs():
    def compile_graph(graph):
        targets.extend(node.target for node in graph.graph.nodes)
        return lambda inputs: graph(*inputs)

    targets, backend = [], compat.make_dynamo_backend(compile_graph)
    assert torch.compile(lambda x: -x, backend=backend)(torch.ones(1)) == -1
    assert aten.neg.default in targets


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.scale = nn.Identity(), 2

    def forward(self, x):
        return self.inner(x) * self.scale


def test_torchscript():
    script = compat.find_in_torchscript("script")
    for name in ("trace", "TracerWarning", "ScriptModule", "load"):
        assert compat.find_in_torchscript(name).__name__ == name
    compiled = compat.find_script_object(script(Scaled()))
    assert compat.find_script_object(Scaled()) is None
    attributes, modules = compat.list_script_members(compiled)
    assert ("scale" in attributes, modules) == (True, ["inner"])
    assert compat.find_script_method(compiled, "other") is None
    method = compat.find_script_method(compiled, "forward")
    assert type(method) is compat.ScriptMethod
    x = torch.ones(1)
    with compat.without_script_optimizer(), Log() as log:
        for _ in range(3):
            method(x)
    assert log.ops == [aten.mul.Scalar] * 3


def test_a_trace_counts_the_uses_of_a_tensor():
    counts = []
    torch.jit.trace(lambda x: (x * x, counts.append(compat.count_traced_uses(x)))[0], torch.ones(1))
    assert (counts[0], compat.count_traced_uses(torch.ones(1))) == (2, 0)


def test_a_scripted_function_knows_its_python():
    def negate(x):
        return -x

    assert compat.find_python_original(torch.jit.script(negate)) is negate
    assert compat.find_python_original(negate) is None


def test_torchscripts_caches_can_be_bypassed():
    def compile_class():
        return compat.find_script_object(torch.jit.script(Scaled()))._type()

    first = compile_class()
    with compat.without_script_caches():
        assert compile_class() != first
    assert compile_class() == first
