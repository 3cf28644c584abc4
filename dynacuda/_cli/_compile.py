"""Compile a CUDA C++ file to PTX or a cubin and print its kernels' signatures; needs no GPU."""

import argparse
import sys
from pathlib import Path

from ..safe._compiler import build
from ..safe._compiler._request import MAX_SOURCE_BYTES

# The oldest architecture that NVRTC 11.8 to 13 all know. Its PTX runs on every later GPU.
_DEFAULT_ARCH = "compute_75"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="FILE")
    add("--arch", default=_DEFAULT_ARCH, help="sm_90 for a cubin, compute_90 for PTX (default: %(default)s)")
    add(
        "-o", "--output", type=Path, help="NAME.ptx or NAME.cubin (default: named after FILE, in this folder)"
    )
    add(
        "-I", dest="include_dirs", action="append", default=[], metavar="FOLDER", help="search it for headers"
    )
    add("-D", dest="defines", action="append", default=[], metavar="NAME[=VALUE]", help="define a macro")
    add(
        "--instantiate", action="append", default=[], metavar="NAME", help="a template's instance: 'k<float>'"
    )
    add("--option", action="append", default=[], help="pass it to NVRTC, as in --option=--use_fast_math")
    add("--relocatable", action="store_true", help="make code that is to be linked")
    add("--no-cache", action="store_true", help="neither read nor write the kernel cache")


def run(args: argparse.Namespace) -> int:
    is_virtual = args.arch.startswith("compute_")
    output = args.output or Path(args.file.stem + (".ptx" if is_virtual else ".cubin"))
    if is_virtual and output.suffix == ".cubin":
        raise ValueError(f"a cubin is for one GPU model: to write {output}, give an --arch such as sm_90")
    with args.file.open("rb") as file:
        source = file.read(MAX_SOURCE_BYTES + 1)
    if len(source) > MAX_SOURCE_BYTES:
        raise ValueError(f"{args.file} is larger than the limit of {MAX_SOURCE_BYTES >> 20} MiB")
    if output.exists() and output.samefile(args.file):
        raise ValueError(f"the output would overwrite {args.file}; give another name with -o")
    binary = build(
        source.decode(errors="surrogateescape"),
        arch=args.arch,
        name=str(args.file),
        options=[*(f"-D{define}" for define in args.defines), *args.option],
        include_dirs=args.include_dirs,
        instantiate=args.instantiate,
        relocatable=args.relocatable,
        cache=not args.no_cache,
    )
    if binary.log:
        print(binary.log, file=sys.stderr)
    code = binary.ptx.encode() if binary.ptx and (is_virtual or output.suffix == ".ptx") else binary.cubin
    if code is None:
        raise ValueError("these options give neither PTX nor a cubin; for LTO use dynacuda.compile and link")
    output.write_bytes(code)
    for name, entry in binary.kernels.items():
        print(entry.signature or name)
    if not binary.kernels:
        print("There are no kernels. A template is compiled only with --instantiate.", file=sys.stderr)
    print(f"Wrote {output}: {len(code)} bytes for {binary.arch}, from {binary.producer}", file=sys.stderr)
    return 0
