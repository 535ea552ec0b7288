"""What a user does first. It runs where only Castiron and its own dependencies are installed."""

import re
import subprocess
import sys
from pathlib import Path

import torch

import castiron
import castiron.torch_tensorrt as torch_tensorrt

package = Path(castiron.__file__).parent
assert package.is_relative_to(sys.prefix), f"{package} is not the installed package"
assert (package / "py.typed").exists()
assert (package / "_native.pyi").exists()

devices = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
for device in devices:
    model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.GELU()).eval().to(device)
    x = torch.randn(4, 16, device=device)
    with torch.no_grad():
        castiron.compile(model, (x,)).save("model.iron")
        torch_tensorrt.save(torch_tensorrt.compile(model, inputs=[x]), "trt.ep")
        for fast in (
            castiron.load("model.iron"),
            torch_tensorrt.load("trt.ep").module(),
            torch.compile(model, backend="castiron", options={"strict": True}),
        ):
            torch.testing.assert_close(fast(x), model(x))
    torch.export.save(torch.export.export(model, (x,)), "model.pt2")
    subprocess.run(["castiron", "compile", "model.pt2", "-o", "model.iron", "--target", device], check=True)
    subprocess.run(["castiron", "bench", "model.iron"], check=True)

# This finds NVRTC in PyTorch's wheels, and needs no GPU.
subprocess.run(["castiron", "compile", "model.pt2", "-o", "gpu.iron", "--target", "sm_90"], check=True)

# The machine that builds the wheel has these libraries too, but a user's need not.
loaded = set(
    re.findall(r"/\S*/lib(?:dnnl|fmt|OpenCL|xxhash|zip)\.so\S*", Path("/proc/self/maps").read_text())
)
assert loaded
assert {Path(each).parent for each in loaded} == {package}, f"not all of {loaded} are bundled"
print(f"Castiron works from {package} on {' and '.join(devices)}.")
