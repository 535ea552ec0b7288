"""Which OpInfos are run: our own, and all of PyTorch's but those named here."""

from __future__ import annotations

from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from torch.testing._internal import common_methods_invocations as opinfos
from torch.testing._internal.opinfo.core import OpInfo

from .aten_samples import aten_operators

# Patterns of OpInfo names, under the reason that the table gives for leaving them out.
LEFT_OUT = {
    "Fourier transforms": "fft.*fft fft.*fft2 fft.*fftn stft istft",
    "Matrix factorisations, and any sample of another operator that needs one": """
        cholesky* geqrf logdet lu lu_* matrix_exp norm.nuc ormqr pca_lowrank pinverse qr svd svd_lowrank
        triangular_solve linalg.cholesky* linalg.cond linalg.det linalg.eig* linalg.householder_product
        linalg.inv* linalg.ldl* linalg.lstsq* linalg.lu*
        linalg.matrix_rank* linalg.pinv* linalg.qr linalg.slogdet linalg.solve* linalg.svd*
        linalg.tensor*""",
    "Rarer special functions": """
        i0 igamma* polygamma.* signal.windows.kaiser special.airy_ai special.*bessel* special.i[01]*
        special.polygamma.* special.*polynomial* special.zeta""",
    "Other operators without a lowering": """
        _chunk_cat _segment_reduce.* _unsafe_masked_* combinations hash_tensor histogram*
        torch._scaled_mm_v2 torch.ops.aten._*_attention_forward""",
    "Gradients": "*_backward *_backward_data",
    "Sparse tensors, complex32 and complex activations": "sparse.* to_sparse chalf *.silu.complex",
    "Views of memory outside an input": "as_strided.partial_views",
    "Python code over other operators": "broadcast_shapes jiterator_* masked.*",
}


def _matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def is_left_out(name: str) -> bool:
    return any(_matches(name, patterns.split()) for patterns in LEFT_OUT.values())


def _call_unseeded(function: Any, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


@cache
def all_operators() -> dict[str, OpInfo]:
    # OpInfo wraps random ops in code that saves and seeds the generator, which export cannot trace.
    opinfos.wrapper_set_seed = _call_unseeded
    return {op.full_name: op for op in [*opinfos.op_db, *aten_operators()]}


def operator_names(patterns: list[str] | None = None) -> list[str]:
    """Those in the run. With `patterns`, those that match one after any "nn.functional."."""
    names = sorted(name for name in all_operators() if not is_left_out(name) or name in (patterns or ()))
    if not patterns:
        return names
    return [name for name in names if _matches(name.removeprefix("nn.functional."), patterns)]
