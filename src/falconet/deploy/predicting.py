"""The entry points that take an image to its answers.

A workspace holds the program's own memory, then a team for a caller that works alone. The photo's
scratch lies where the network has yet to write or, if it is too large for that, at the end.
"""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from falconet.compiler import driver
from falconet.compiler.code import BOOL, F32, I32, I64, POINTER, VOID, Type, Value
from falconet.compiler.memory import ALIGNMENT, Region, round_up
from falconet.compiler.program import Tensor
from falconet.compiler.request import Request
from falconet.deploy.function import Function
from falconet.deploy.images import image_request
from falconet.deploy.interface import LONGEST_SIDE, Answer, Error, Options
from falconet.deploy.loading import clear_team, each_set, loaded
from falconet.deploy.plan import HAS_WORKERS, TEAM_TAKEN, WORKERS, KernelSet, Plan
from falconet.runtime.model import DEFAULT_TOP, PRESENT, is_multi_label

_ANSWER_BYTES = ctypes.sizeof(Answer)


def _team_offset(kernels: KernelSet) -> int:
    return round_up(kernels.manifest.workspace_bytes)


def _fixed_bytes(plan: Plan, kernels: KernelSet) -> int:
    return _team_offset(kernels) + plan.team_bytes


def workspace_bytes(plan: Plan, width: int, height: int) -> int:
    """What `workspace_size` gives, for the header."""
    scratch = plan.scratch_bytes(width, height) * plan.sets[0].photo.bands
    sizes = (_fixed_bytes(plan, x) + scratch * (scratch > x.photo.spare_bytes) for x in plan.sets)
    return max(sizes) + ALIGNMENT


def _workspace_bytes(code: Function, plan: Plan, width: Value, height: Value) -> Value:
    """One size serves every kernel set, so that it can be asked for before a model is loaded."""
    scratch = plan.scratch_bytes(width, height) * plan.sets[0].photo.bands
    size = scratch.like(0)
    for kernels in plan.sets:
        extra = code.select(scratch > kernels.photo.spare_bytes, scratch, 0)
        size = code.maximum(size, extra + _fixed_bytes(plan, kernels))
    return size + ALIGNMENT


def workspace_size(plan: Plan) -> Function:
    code = Function(plan.baseline, plan.baseline.dialect.index, [I32, I32])
    width, height = (side.to(I64) for side in code.parameters)
    code.refuse(0, *(code.is_outside(side, 1, LONGEST_SIDE) for side in (width, height)))
    code.give(code.narrowed(_workspace_bytes(code, plan, width, height)))
    return code


def output(plan: Plan) -> Function:
    code = Function(plan.baseline, POINTER, [POINTER, POINTER, I32])
    model, workspace, index = code.parameters
    _, chosen = loaded(code, plan, model)
    code.refuse(Error.ARGUMENT, code.is_null(workspace))
    for number, tensors in enumerate(zip(*(x.manifest.outputs for x in plan.sets), strict=True)):
        with code.when(index.equals(number)):
            code.give(code.aligned(workspace) + code.choose(chosen, [x.offset for x in tensors]))
    code.give(0)
    return code


def predict(plan: Plan) -> Function:
    return _Predict(plan)


class _Predict(Function):
    def __init__(self, plan: Plan) -> None:
        size_t = plan.baseline.dialect.index
        super().__init__(plan.baseline, I32, [POINTER] * 4 + [size_t, POINTER, I32])
        model, image, options, workspace, size, self.answers, capacity = self.parameters
        self.plan = plan
        self.memory, self.chosen = loaded(self, plan, model)
        self.refuse(
            Error.ARGUMENT, *map(self.is_null, (image, workspace, self.answers)), capacity < 1
        )
        least, top = self._options(options)
        request = image_request(self, image)
        self.width, self.height = request[Request.WIDTH], request[Request.HEIGHT]
        needed = _workspace_bytes(self, plan, self.width, self.height)
        self.refuse(Error.TOO_SMALL, self.is_below(size, needed))
        self.workspace = self.aligned(workspace)

        is_default, most = top.equals(0), self.minimum(capacity.to(I64), plan.most_answers)
        lists_all = plan.spec.detector is not None or is_multi_label(plan.spec)
        most = self.minimum(
            most, self.select(is_default, most if lists_all else top.like(DEFAULT_TOP), top)
        )
        request |= self._scratch() | {Request.TOP: most, Request.CONFIDENCE: least}
        start = self.workspace + self._of_set([x.photo.request for x in plan.sets])
        for field, value in request.items():
            field.write(start, value)
        self._run()
        if plan.spec.detector is None:
            self._give_classes(most, least, is_default)
        else:
            self._give_boxes(most)

    def _of_set(self, numbers: Sequence[int]) -> Value:
        return self.choose(self.chosen, numbers)

    def _tensor(self, tensors: Sequence[Tensor]) -> Value:
        return self.workspace + self._of_set([tensor.offset for tensor in tensors])

    def _options(self, options: Value) -> tuple[Value, Value]:
        defaults = self.data(bytes(Options(self.plan.default_confidence, 0)))
        least, top = self.fields(
            Options, self.select(self.is_null(options), defaults, options)
        ).values()
        is_number = least.equals(least)
        self.refuse(Error.ARGUMENT, is_number ^ 1, self.is_outside(least, 0, 1), top < 0)
        return least, top

    def _scratch(self) -> dict[Request, Value]:
        plan = self.plan
        band = plan.scratch_bytes(self.width, self.height)
        is_large = band * plan.sets[0].photo.bands > self._of_set(
            [x.photo.spare_bytes for x in plan.sets]
        )
        offset = self.select(
            is_large,
            self._of_set([_fixed_bytes(plan, x) for x in plan.sets]),
            self._of_set([x.photo.spare for x in plan.sets]),
        )
        return {Request.SCRATCH: self.workspace + offset, Request.SCRATCH_PER_BAND: band}

    def _run(self) -> None:
        with self._team() as team:
            self.store(self.workspace, team + 8 * Region.WORKSPACE)
            for index in each_set(self, self.plan, self.chosen):
                stages = (self.constant(I64, x) for x in (0, self.plan.sets[index].manifest.stages))
                run = self.plan.private(index) + driver.RUN
                self.call_outside(VOID, run, team, self.null, *stages)

    @contextmanager
    def _team(self) -> Iterator[Value]:
        """The model's team if it has workers and no other caller has them, or else a new one."""
        plan = self.plan
        alone = self.workspace + self._of_set([_team_offset(x) for x in plan.sets])
        clear_team(self, plan, alone, self.memory)
        if plan.threads == 1:
            yield alone
            return
        taken, is_helped = self.memory + TEAM_TAKEN, self.variable(self.constant(BOOL, 0))
        with self.when(self.load(I64, self.memory + HAS_WORKERS) > 0):
            swap = self.emit(Type("{i32, i1}"), f"cmpxchg {taken}, i32 0, i32 1 acquire monotonic")
            is_helped.set(self.emit(BOOL, f"extractvalue {swap}, 1"))
        with self.when(is_helped.get()):
            self.call_outside(VOID, f"{plan.name}_wake_workers", self.memory + WORKERS)
        yield self.select(is_helped.get(), self.memory + plan.team, alone)
        with self.when(is_helped.get()):
            self.do(f"store atomic i32 0, {taken} release, align 4")

    def _write_answer(self, row: Value, class_id: Value, confidence: Value, box: Value) -> None:
        answer = self.answers + row * _ANSWER_BYTES
        self.store(class_id, answer + Answer.class_id.offset)
        self.store(confidence, answer + Answer.confidence.offset)
        self.store(box, answer + Answer.xyxy.offset)

    def _give_classes(self, most: Value, least: Value, is_default: Value) -> None:
        rankings = [x.manifest.ranking for x in self.plan.sets if x.manifest.ranking]
        classes = self._tensor([x.classes for x in rankings])
        probabilities = self._tensor([x.probabilities for x in rankings])
        whole = self.constant(F32.times(4), 0)
        for lane, side in ((2, self.width), (3, self.height)):
            whole = self.emit(
                whole.type, f"insertelement {whole}, {side.to(I32).to(F32)}, i32 {lane}"
            )
        with self.loop(most) as row:
            class_id = self.load(I32, classes + row * 4)
            confidence = self.load(F32, probabilities + class_id * 4)
            does_not_apply = is_default & (row > DEFAULT_TOP - 1) & (confidence < PRESENT)
            with self.when((confidence < least) | does_not_apply):
                self.give(row.to(I32))
            self._write_answer(row, class_id, confidence, whole)
        self.give(most.to(I32))

    def _give_boxes(self, most: Value) -> None:
        boxes = [x.manifest.boxes for x in self.plan.sets if x.manifest.boxes]
        count = self.minimum(self.load(I32, self._tensor([x.count for x in boxes])), most.to(I32))
        with self.when(count > 0), self.loop(count.to(I64)) as row:
            self._write_answer(
                row,
                self.load(I32, self._tensor([x.class_id for x in boxes]) + row * 4),
                self.load(F32, self._tensor([x.confidence for x in boxes]) + row * 4),
                self.load(F32.times(4), self._tensor([x.xyxy for x in boxes]) + row * 16),
            )
        self.give(count)
