import pytest
import torch


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    yield
    torch.compiler.reset()


@pytest.fixture
def no_code_generation(monkeypatch):
    """Inductor's passes and partitioner run, and then the graph itself: C++ takes seconds."""
    from functools import partial

    from torch._functorch.aot_autograd import make_boxed_func
    from torch._inductor import compile_fx

    def interpret(module, inputs, **_):
        compile_fx.view_to_reshape(module)
        module.recompile()
        return make_boxed_func(module.forward)

    patched = partial(compile_fx.compile_fx, inner_compile=interpret)
    monkeypatch.setattr(compile_fx, "compile_fx", patched)
    monkeypatch.setattr(compile_fx, "compile_fx_inner", interpret)
