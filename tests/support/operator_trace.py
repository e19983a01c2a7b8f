"""Record the operators that a job runs, and look them up in torch's own table of kernels."""

from functools import cache
from importlib.resources import files

import torch
import yaml
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class OperatorTrace(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operators, self.uploads = set(), set()

    def __torch_dispatch__(self, operator, _types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        if operator.namespace == "aten":
            name = operator.name().removeprefix("aten::")
            self.operators.add(name)
            input_devices, output_devices = (
                _get_device_types(values) for values in ((args, kwargs), result)
            )
            # A host scalar is a kernel argument, but copying one synchronises.
            if output_devices - {"cpu"} and "cpu" in (
                input_devices if "copy" in name else _get_device_types(args, min_ndim=1)
            ):
                self.uploads.add(name)
        return result

    def find_missing_kernels(self, backend):
        return {name for name in self.operators if not has_kernel(name, backend)}


def _get_device_types(values, min_ndim=0):
    tensors = filter(torch.is_tensor, tree_leaves(values))
    return {tensor.device.type for tensor in tensors if tensor.ndim >= min_ndim}


def has_kernel(name, backend):
    """The table lists every backend, whichever of them this torch was built with."""
    entry = _load_dispatch_table()[name]
    keys = {key.strip() for keys in entry.get("dispatch", ()) for key in keys.split(",")}
    if backend in keys or any(key.startswith("Composite") for key in keys):
        return True
    if delegate := entry.get("structured_delegate"):
        return has_kernel(delegate, backend)
    if "ufunc_inner_loop" in entry:
        return backend == "CUDA"
    return not keys  # An entry without dispatch keys is composite.


@cache
def _load_dispatch_table():
    text = (files("torchgen") / "packaged/ATen/native/native_functions.yaml").read_text()
    return {entry["func"].partition("(")[0]: entry for entry in yaml.load(text, yaml.CSafeLoader)}
