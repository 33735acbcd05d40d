"""The best few classes, by insertion into a short sorted list. Ties keep the lower class first."""

from falconet.compiler.code import F32, I32, I64
from falconet.compiler.kernels.kernel import Kernel, Machine, Part
from falconet.compiler.memory import Access, Buffer
from falconet.compiler.request import Request


def top_k(machine: Machine, scores: Buffer, request: Buffer, ranking: Buffer) -> Part:
    """Write the indices of the request's TOP highest scores to `ranking`, as int32."""
    code = Kernel(machine)
    last = Request.TOP.read(code, code.other) - 1
    bar = code.variable(code.constant(F32, 0))
    with code.loop(scores.size // 4) as candidate:
        score = code.load(F32, code.source + candidate * 4)
        with code.when((score > bar.get()) | (candidate < last + 1)):
            filled = code.minimum(candidate, last)
            place = code.variable(filled)
            with code.forever() as settled:
                code.leave(settled, place.get().equals(0))
                slot = code.destination + place.get() * 4
                rival = code.load(I32, slot + -4)
                code.leave(settled, (score > code.load(F32, code.source + rival.to(I64) * 4)) ^ 1)
                code.store(rival, slot)
                place.add(-1)
            code.store(candidate.to(I32), code.destination + place.get() * 4)
            weakest = code.load(I32, code.destination + filled * 4)
            bar.set(code.load(F32, code.source + weakest.to(I64) * 4))
    return code.part(Access(ranking), Access(scores), Access(request))
