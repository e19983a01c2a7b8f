"""Time every feature through the library, the command and the page, beside its baselines."""

import os
from argparse import ArgumentParser
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

BENCHMARK_NAMES = (
    "enhancement",
    "video",
    "inpainting",
    "detection",
    "cli",
    "page_latency",
    "collection",
    "presentation",
    "paper_model",
    "concurrency",
    "stability",
    "constraints",
    "gpu",
)
# What a CPU without AVX-512 would run, as in most laptops.
AVX2_ENVIRONMENT = {
    "ICDT_FLOAT32": "1",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}

parser = ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("--photo", type=Path, help="a large dive photo")
parser.add_argument("--clip", type=Path)
parser.add_argument("--murals", type=Path, help="test crops with their masks")
parser.add_argument("--large", type=Path, help="whole murals with masks of wide regions")
parser.add_argument("--only", nargs="+", choices=BENCHMARK_NAMES, default=BENCHMARK_NAMES)
parser.add_argument("--float32", action="store_true", help="without bfloat16 and AVX-512")
options = parser.parse_args()
needs_data = set(options.only) != {"gpu"}
if needs_data and not (options.photo and options.clip and options.murals):
    parser.error("every benchmark but gpu needs --photo, --clip and --murals")
os.environ |= AVX2_ENVIRONMENT if options.float32 else {}

with TemporaryDirectory() as directory:
    # Torch reads AVX2_ENVIRONMENT when it is imported.
    inputs = needs_data and import_module("benchmarks.inputs").Inputs(
        options.photo, options.clip, options.murals, Path(directory), options.large
    )
    device_config = import_module("icdt.device").DeviceConfig.select_device()
    print(f"On {device_config}, with {os.cpu_count()} cores")
    for name in options.only:
        print(f"\n{name}")
        import_module(f"benchmarks.{name}").run_benchmark(inputs)
