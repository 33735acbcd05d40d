"""WebAssembly under Node."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

from falconet.compiler.targets.wasm import STACK_FLAGS

_RUN_MAIN = """
const fs = require("fs"), [, program, image, address] = process.argv, base = Number(address);
const module = new WebAssembly.Module(fs.readFileSync(program)), bytes = fs.readFileSync(image);
const { memory, main } = new WebAssembly.Instance(module).exports;
memory.grow(Math.ceil((base + bytes.length) / 65536));
const mapped = new Uint8Array(memory.buffer, base, bytes.length);
mapped.set(bytes);
main();
fs.writeFileSync(image, mapped);
"""


def node():
    return shutil.which("node") or pytest.skip("node is not installed; Debian has it in nodejs")


def run_main(zig, code, memory, base):
    """The bytes that the object's `main` leaves, given `memory` at `base`."""
    with tempfile.TemporaryDirectory() as folder:
        main, program, image = (Path(folder, x) for x in ("main.o", "main.wasm", "memory"))
        main.write_bytes(code)
        flags = ["--no-entry", "--export=main", *STACK_FLAGS]
        subprocess.run([zig, "wasm-ld", *flags, main, "-o", program], check=True)
        memory.tofile(image)
        subprocess.run([node(), "-e", _RUN_MAIN, program, image, str(base)], check=True)
        return np.fromfile(image, np.uint8)
