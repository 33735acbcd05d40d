"""The entry points that load a model, say what it holds, and start its threads."""

from collections.abc import Iterator, Mapping

from falconet.compiler import driver
from falconet.compiler.code import I32, I64, POINTER, VOID, Value
from falconet.compiler.memory import Region
from falconet.deploy.compressed_weights import expand_weights, spare_bytes_wanted
from falconet.deploy.function import Function
from falconet.deploy.interface import ERROR_TEXTS, Error
from falconet.deploy.plan import HAS_WORKERS, KERNEL_SET, SEAL, TEAM_TAKEN, WORKERS, Plan
from falconet.deploy.weights_file import check_weights, stated_size, unpack_weights


def _seal(code: Function, plan: Plan, memory: Value) -> Value:
    """Differs from library to library, and with where the memory lies."""
    return code.address(memory) ^ int.from_bytes(plan.code_id, signed=True)


def loaded(code: Function, plan: Plan, model: Value) -> tuple[Value, Value]:
    """The start of a model's memory, and its kernel set. Other memory is refused."""
    code.refuse(Error.ARGUMENT, code.is_null(model))
    memory = code.aligned(model)
    code.refuse(
        Error.NOT_LOADED, code.load(I64, memory + SEAL).equals(_seal(code, plan, memory)) ^ 1
    )
    return memory, code.load(I64, memory + KERNEL_SET)


def each_set(code: Function, plan: Plan, chosen: Value) -> Iterator[int]:
    """Emit a branch for each kernel set."""
    for index in range(len(plan.sets)):
        with code.when(chosen.equals(index)):
            yield index


def load(plan: Plan, memory_bytes: int, embeds: bool, asks_system: bool) -> Function:
    """Compressed weights are expanded in what the caller gives beyond `memory_bytes`."""
    size_t = plan.baseline.dialect.index
    code = Function(plan.baseline, I32, [POINTER, size_t, POINTER, size_t, I32])
    model, model_size, weights, weights_size, cpu = code.parameters
    code.refuse(Error.ARGUMENT, code.is_null(model), code.is_outside(cpu, 0, len(plan.sets)))
    code.refuse(Error.TOO_SMALL, code.is_below(model_size, memory_bytes))

    usable = code.call_outside(I32, f"{plan.name}_usable_sets") if asks_system else cpu.like(1)
    usable &= code.select(cpu.equals(0), cpu.like(-1), cpu.like(1) << code.maximum(cpu - 1, 0))
    code.refuse(Error.CPU, usable.equals(0))
    chosen = code.constant(I64, 0)
    for index in reversed(range(len(plan.sets))):
        chosen = code.select((usable & 1 << index).equals(0), chosen, index)

    is_own = code.is_null(weights)
    with code.when(is_own ^ 1):
        check_weights(code, weights, weights_size, plan.code_id)
    if embeds:
        weights = code.select(is_own, code.outside_data(f"{plan.name}_weights"), weights)
    else:
        code.refuse(Error.ARGUMENT, is_own)

    memory, plain = code.aligned(model), weights
    if plan.spec.compressed:
        wanted = spare_bytes_wanted(code, weights, len(plan.sets)) + memory_bytes
        code.refuse(Error.TOO_SMALL, code.is_below(model_size, wanted))
        plain = model + memory_bytes
        expand_weights(code, weights, stated_size(code, weights), len(plan.sets), plain)
    unpack_weights(code, weights, plain, chosen, memory)
    for index in each_set(code, plan, chosen):
        for slot, offset in plan.sets[index].pointers.items():
            code.store(memory + (plan.constants + offset), memory + (plan.constants + slot))
    code.store(chosen, memory + KERNEL_SET)
    for field in (HAS_WORKERS, TEAM_TAKEN):
        code.store(chosen.like(0), memory + field)
    code.store(_seal(code, plan, memory), memory + SEAL)
    code.give(0)
    return code


def init(plan: Plan) -> Function:
    code = Function(plan.baseline, I32, [POINTER, plan.baseline.dialect.index])
    model, size = code.parameters
    code.give(
        code.emit(
            I32, f"call i32 @{plan.name}_load({model}, {size}, ptr null, {size.like(0)}, i32 0)"
        )
    )
    return code


def label(plan: Plan) -> Function:
    code = Function(plan.baseline, POINTER, [POINTER, I32, POINTER])
    model, class_id, size = code.parameters
    labels = loaded(code, plan, model)[0] + plan.labels
    code.refuse(Error.ARGUMENT, code.is_outside(class_id, 0, plan.classes - 1))
    start, end = (code.unsigned(labels + (class_id + step) * 4) for step in range(2))
    with code.when(code.is_null(size) ^ 1):
        code.store(code.narrowed(end - start - 1), size)
    code.give(labels + start)
    return code


def cpu(plan: Plan) -> Function:
    code = Function(plan.baseline, POINTER, [POINTER])
    _, chosen = loaded(code, plan, code.parameters[0])
    _give_text(code, chosen, dict(enumerate(x.target.name for x in plan.sets)), "")
    return code


def error_text(plan: Plan) -> Function:
    code = Function(plan.baseline, POINTER, [I32])
    (number,) = code.parameters
    with code.when(number > -1):
        code.give(code.data(b"no error\0"))
    _give_text(code, number, {int(x): text for x, text in ERROR_TEXTS.items()}, "an unknown error")
    return code


def _give_text(code: Function, key: Value, texts: Mapping[int, str], otherwise: str) -> None:
    for number, text in texts.items():
        with code.when(key.equals(number)):
            code.give(code.data(f"{text}\0".encode()))
    code.give(code.data(f"{otherwise}\0".encode()))


def clear_team(code: Function, plan: Plan, team: Value, memory: Value) -> None:
    with code.walk(plan.team_bytes // 8, (team, 8)) as (field,):
        code.store(code.constant(I64, 0), field)
    code.store(memory + plan.constants, team + 8 * Region.CONSTANTS)


def start_threads(plan: Plan) -> Function:
    code = Function(plan.baseline, I32, [POINTER, I32])
    model, count = code.parameters
    memory, chosen = loaded(code, plan, model)
    code.refuse(Error.ARGUMENT, count < 1)
    count = code.minimum(count, plan.threads)
    if plan.threads > 1:
        code.call_own(f"{plan.name}_stop_threads", model)
        team = memory + plan.team
        clear_team(code, plan, team, memory)
        code.store(code.outside_function(f"{plan.name}_yield", I32), team + driver.YIELD)
        with code.when(count > 1):
            for index in each_set(code, plan, chosen):
                work = code.outside_function(plan.private(index) + driver.WORK, VOID, POINTER, I64)
                started = code.call_outside(
                    I32, f"{plan.name}_start_workers", memory + WORKERS, count - 1, work, team
                )
                code.refuse(Error.THREADS, started.equals(0))
            code.store(chosen.like(1), memory + HAS_WORKERS)
    code.give(count)
    return code


def stop_threads(plan: Plan) -> Function:
    code = Function(plan.baseline, VOID, [POINTER])
    if plan.threads > 1:
        memory, _ = loaded(code, plan, code.parameters[0])
        with code.when(code.load(I64, memory + HAS_WORKERS) > 0):
            code.do(f"store atomic i64 1, {memory + (plan.team + driver.STOP)} release, align 8")
            code.call_outside(VOID, f"{plan.name}_stop_workers", memory + WORKERS)
            code.store(code.constant(I64, 0), memory + HAS_WORKERS)
    return code
