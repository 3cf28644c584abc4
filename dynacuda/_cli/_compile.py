"""Compile a CUDA C++ file to PTX, a cubin or a saved program, and print its signatures; needs no GPU."""

import argparse
import sys
from pathlib import Path

from ..safe._compiler import _saved, recipe_of
from ..safe._compiler._build import BACKENDS

# The oldest architecture that NVRTC 11.8 to 13 all know. Its PTX runs on every later GPU.
_DEFAULT_ARCH = "compute_75"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="FILE")
    add(
        "--arch",
        action="append",
        default=[],
        help=f"sm_90 for a cubin, compute_90 for PTX, several for a saved program (default: {_DEFAULT_ARCH})",
    )
    add("--backend", choices=BACKENDS, default="nvrtc", help="nvcc takes a file that has host code too")
    add(
        "-o",
        "--output",
        help=f"NAME.ptx, .cubin or {_saved.SUFFIX}, or - for stdout (default: named after FILE, here)",
    )
    add(
        "-I", dest="include_dirs", action="append", default=[], metavar="FOLDER", help="search it for headers"
    )
    add("-D", dest="defines", action="append", default=[], metavar="NAME[=VALUE]", help="define a macro")
    add(
        "--instantiate", action="append", default=[], metavar="NAME", help="a template's instance: 'k<float>'"
    )
    add("--option", action="append", default=[], help="pass it on, as in --option=--use_fast_math")
    add("--relocatable", action="store_true", help="make code that is to be linked")
    add("--no-cache", action="store_true", help="neither read nor write the kernel cache")


def run(args: argparse.Namespace) -> int:
    archs = [arch.strip() for given in args.arch for arch in given.split(",")]
    asked = Path(args.output or "").suffix.lower()
    if asked == ".fatbin":
        print(f"{args.output} will be no fatbin, though dynacuda.load_program reads it.", file=sys.stderr)
    holds_one = asked in (".ptx", ".cubin")
    if holds_one and len(archs) > 1 and "," not in args.arch[-1]:
        archs = archs[-1:]
        print(f"{args.output} can hold one architecture, so the last --arch counts.", file=sys.stderr)
    recipe = recipe_of(
        args.file,
        arch=archs or None,
        default_arch=lambda: _DEFAULT_ARCH,
        backend=args.backend,
        name=str(args.file),
        options=[*(word for define in args.defines for word in ("-D", define)), *args.option],
        include_dirs=args.include_dirs,
        instantiate=args.instantiate,
        relocatable=args.relocatable,
        cache=not args.no_cache,
    )
    is_virtual = recipe.archs[0].startswith("compute_")
    usual = _saved.SUFFIX if len(recipe.archs) > 1 else ".ptx" if is_virtual else ".cubin"
    output = None if args.output == "-" else Path(args.output or args.file.stem + usual)
    if holds_one and len(recipe.archs) > 1:
        raise ValueError(
            f"{output} can hold one architecture; for {', '.join(recipe.archs)}, name it NAME{_saved.SUFFIX}"
        )
    if usual == ".ptx" and asked == ".cubin":
        raise ValueError(f"a cubin is for one GPU model: to write {output}, give an --arch such as sm_90")
    if output and output.exists() and output.samefile(args.file):
        raise ValueError(f"the output would overwrite {args.file}; give another name with -o")
    binary = recipe.build()
    if binary.log:
        print(binary.log, file=sys.stderr)
    code: bytes | None
    if _saved.SUFFIX in (usual, asked):
        code = _saved.dump(binary)
    else:
        code = binary.ptx.encode() if binary.ptx and ".ptx" in (usual, asked) else binary.cubin
    if code is None:
        raise ValueError("these options give neither PTX nor a cubin; for LTO use dynacuda.compile and link")
    if output:
        output.write_bytes(code)
    else:
        sys.stdout.buffer.write(code)
    for name, entry in binary.kernels.items():
        print(entry.signature or name, file=sys.stdout if output else sys.stderr)
    if not binary.kernels:
        print("There are no kernels. A template is compiled only with --instantiate.", file=sys.stderr)
    written = f"{len(code)} bytes for {', '.join(binary.archs)}, from {binary.producer}"
    print(f"Wrote {output or 'to standard output'}: {written}", file=sys.stderr)
    return 0
