"""Plain copies, which fill borders and keep the rows that the next band of a fused stage needs."""

from falconet.compiler.code import I8
from falconet.compiler.kernels.kernel import Kernel, Machine


def copy_bytes(
    machine: Machine, size: int, source_row_step: int, destination_row_step: int
) -> Kernel:
    """For each row, write the source's `size` bytes `blocks` times over, end to end."""
    code = Kernel(machine)
    step = min(machine.target.vector_bytes, 1 << size.bit_length() - 1)
    rows = code.walk(
        code.rows, (code.source, source_row_step), (code.destination, destination_row_step)
    )
    with (
        rows as (source, row),
        code.walk(code.blocks, (row, size)) as (destination,),
    ):
        with code.walk(size // step, (source, step), (destination, step)) as (read, write):
            code.store(code.load(I8.times(step), read), write)
        if size % step:
            code.store(
                code.load(I8.times(step), source + (size - step)), destination + (size - step)
            )
    return code
