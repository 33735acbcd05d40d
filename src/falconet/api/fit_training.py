"""The training that `fit` does: short trials, a teacher and the finalist, each in its time."""

import math
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from falconet.api.train_start import ModelChoice
from falconet.compression.budget import Budget
from falconet.compression.candidates import Candidate
from falconet.compression.journal import Course, Journal
from falconet.formats.falconet_file import read_model
from falconet.graph import ModelSpec
from falconet.graph.costs import mult_adds
from falconet.graph.ops import Pair
from falconet.quantization.photos import shuffled
from falconet.training import recipe
from falconet.training.checkpoint import Checkpoint
from falconet.training.detection import recipe as box_recipe
from falconet.training.detection.design import zoo_detector
from falconet.training.detection.material import BoxMaterial
from falconet.training.detection.run import train_detector
from falconet.training.files import RunFiles
from falconet.training.hardware import Hardware
from falconet.training.material import Material
from falconet.training.run import Run, train_classifier
from falconet.training.settings import Settings
from falconet.training.start import for_classes
from falconet.vision.streams import Progress
from falconet.zoo.random_weights import random_model

TEACHER_NETWORK = "mobilenet_v2"
# Of the whole time: each round of trials, the teacher, and what shrinking is left.
_ROUND_SHARES, _TEACHER_SHARE, _INT8_SHARE, _SHARING_SHARE = (0.15, 0.1), 0.15, 0.1, 0.25
# The most of `train`'s usual length that each round of trials, and the teacher, gets.
_ROUND_LENGTHS, _TEACHER_LENGTH = (0.1, 0.25), 0.5
# A round that is slower than planned is cut short when this much of the time has gone.
_LAST_TRIAL_SHARE = 0.4
_SURVIVING = 1 / 3
_LEAST_VIEWS, _LEAST_BOX_VIEWS, _LEAST_TEACHER_VIEWS = 256, 32, 8
# What each further multiple of the size limit is expected to cost in accuracy.
_SHARING_LOSS = 0.01
# A first guess at one core, which the journal's pace corrects: for each photo and each run.
_PHOTO_SECONDS, _MULT_ADDS_A_SECOND, _RUN_SECONDS = 3e-3, 2e10, 4.0


class _OutOfTimeError(Exception):
    pass


def untrained(
    material: Material | BoxMaterial, network: str, width: float, size: Pair
) -> ModelSpec:
    """With random weights, but with the layers that training will give it."""
    if isinstance(material, Material):
        return for_classes(random_model(network, width, size), network, material.classes)
    backbone, samples = random_model(network, width), material.samples
    return zoo_detector("ssd", backbone, "pretrained", samples, material.classes, size=size).spec


@dataclass(frozen=True)
class Trainer:
    """Every choice is written in the `journal` before it is acted on, so resuming repeats it."""

    material: Material | BoxMaterial
    weights: Literal["pretrained"] | None
    budget: Budget
    seconds: float
    seed: int
    journal: Journal
    hardware: Hardware
    on_step: Callable[[str], object]
    progress: Progress

    def winner(self) -> int:
        """Successive halving: short trials for all, and longer ones for the best of them."""
        entries = self.journal.entries
        left = list(range(len(entries.candidates)))
        for number, (share, length) in enumerate(zip(_ROUND_SHARES, _ROUND_LENGTHS, strict=True)):
            if number == len(entries.rounds):
                spare = _LAST_TRIAL_SHARE * self.seconds - self.journal.seconds
                entries.rounds.append(self._affordable(left, min(share * self.seconds, spare)))
            if len(left := entries.rounds[number]) == 1:
                break
            merits: dict[int, float] = {}
            cost = self._view_seconds(left)
            for index in left:
                candidate, name = entries.candidates[index], _trial_name(number, index)
                is_late = self.journal.seconds > _LAST_TRIAL_SHARE * self.seconds
                if is_late and merits and name not in entries.courses:
                    left = entries.rounds[number] = list(merits)
                    break
                # All in a round see as many photos as its first did.
                if first := entries.courses.get(_trial_name(number, left[0])):
                    entries.courses.setdefault(name, Course(first.photos, first.epochs))
                views = share * self.seconds / cost
                score = self._learn(name, candidate.title, self._choice(candidate), views, length)
                over = self.budget.shares(candidate.costs).get("file_bytes", 0) - 1
                merits[index] = score - _SHARING_LOSS * max(over, 0)
            left = sorted(left, key=lambda x: -merits[x])[: math.ceil(len(left) * _SURVIVING)]
        return left[0]

    def teacher(self, student: Candidate, size: Pair) -> ModelSpec | None:
        """A larger network trained on the same data, if time allows and it beats the trials."""
        entries = self.journal.entries
        work = mult_adds(untrained(self.material, TEACHER_NETWORK, 1, size).graph)
        views = _TEACHER_SHARE * self.seconds / self.view_seconds(work)
        if entries.teaches is None:
            is_larger = work > 1.5 * student.costs.mult_adds
            enough = views >= _LEAST_TEACHER_VIEWS * self._least_views
            in_time = self.journal.seconds < self.seconds / 2
            entries.teaches = bool(self.weights) and is_larger and enough and in_time
        if not entries.teaches:
            return None
        choice = self._model(TEACHER_NETWORK, 1, size)
        score = self._learn(
            "teacher", f"a teacher, {TEACHER_NETWORK}", choice, views, _TEACHER_LENGTH
        )
        trials = [x.score or 0 for name, x in entries.courses.items() if name.startswith("trial")]
        return read_model(self.files("teacher").model) if score > max(trials, default=0) else None

    def finalist(self, index: int, teacher: ModelSpec | None) -> ModelSpec:
        """It gets the time that shrinking will not need. If its trial did better, that stands."""
        entries, final = self.journal.entries, self.files("final").model
        candidate, rounds = entries.candidates[index], len(self.scores(index))
        trial = entries.courses.get(name := _trial_name(rounds - 1, index))
        is_over = self.budget.shares(candidate.costs).get("file_bytes", 0) > 1
        end = self.seconds * (1 - (_SHARING_SHARE if is_over else _INT8_SHARE))
        work = candidate.costs.mult_adds + (mult_adds(teacher.graph) / 2 if teacher else 0)
        views, score = 0.9 * (end - self.journal.seconds) / self.view_seconds(work), -math.inf
        if not trial or "final" in entries.courses or views > trial.photos * trial.epochs:
            taught = replace(self, material=replace(self.material, teacher=teacher))
            score = taught._learn("final", candidate.title, self._choice(candidate), views, 1, end)
        if trial and (trial.score or 0) > score:
            shutil.copyfile(self.files(name).model, final)
            entries.courses["final"], entries.teaches = trial, False
            self.journal.save()
        self.clear("trial*")
        return read_model(final)

    def scores(self, index: int) -> tuple[float, ...]:
        """A candidate's, in each round of trials that it reached."""
        names = (_trial_name(number, index) for number in range(len(_ROUND_SHARES)))
        courses = (self.journal.entries.courses.get(name) for name in names)
        return tuple(each.score for each in courses if each and each.score is not None)

    def files(self, name: str) -> RunFiles:
        return RunFiles(self.journal.folder / f"{name}.falconet")

    def view_seconds(self, work: float) -> float:
        """To train on one photo, for a network of so many mult-adds."""
        one_core = _PHOTO_SECONDS + work / _MULT_ADDS_A_SECOND
        return self.journal.entries.pace * one_core / math.sqrt(self.hardware.threads)

    def _view_seconds(self, indices: Sequence[int]) -> float:
        candidates = self.journal.entries.candidates
        return sum(self.view_seconds(candidates[index].costs.mult_adds) for index in indices)

    @property
    def _least_views(self) -> int:
        return _LEAST_VIEWS if isinstance(self.material, Material) else _LEAST_BOX_VIEWS

    def _affordable(self, indices: list[int], seconds: float) -> list[int]:
        """The first of them, as far as there is time to tell them apart."""
        for count in range(len(indices), 1, -1):
            least = self._least_views * self._view_seconds(indices[:count])
            if 2 * least + count * _RUN_SECONDS <= seconds:
                return indices[:count]
        return indices[:1]

    def _choice(self, candidate: Candidate) -> ModelChoice:
        return self._model(candidate.network, candidate.width, candidate.imgsz)

    def _model(self, network: str, width: float, size: Pair) -> ModelChoice:
        if isinstance(self.material, Material):
            return ModelChoice(network, self.weights, width, size, None, None, None)
        return ModelChoice("ssd", self.weights, width, size, network, None, None)

    def _learn(
        self,
        name: str,
        title: str,
        choice: ModelChoice,
        views: float,
        length: float,
        end: float | None = None,
    ) -> float:
        """The validation score after about so many `views`, or that share of the usual `length`.

        At the second `end` of the search it stops, as soon as it has an epoch to show.
        """
        entries, files, material = self.journal.entries, self.files(name), self.material
        if (course := entries.courses.get(name)) and course.score is not None:
            return course.score
        spec, start = choice.load()
        choice.warn_of_scratch(spec)
        count = len(material.samples)
        if isinstance(material, BoxMaterial):
            origin = choice.detector(spec, start, material)
            usual, work = box_recipe.default_epochs(origin, count), mult_adds(origin.spec.graph)
        else:
            usual, work = recipe.default_epochs(start, count), mult_adds(spec.graph)
        if course is None:
            views = min(max(views, self._least_views), max(length * usual, 1) * count)
            course = entries.courses[name] = Course(
                min(int(views), count), max(int(views / count), 1)
            )
        resumes = files.checkpoint.exists()
        self.journal.save()
        self.on_step(f"Training {title}: {course.epochs} x {course.photos:,} photos")

        def progress(done: int, total: int) -> None:
            if self.progress:
                self.progress(done, total)
            if (
                done < total
                and self.journal.seconds > (end or self.seconds)
                and files.model.exists()
            ):
                raise _OutOfTimeError

        settings = Settings(epochs=course.epochs, seed=self.seed)
        run, began = Run(settings, self.hardware, files, resumes, progress), time.monotonic()
        with suppress(_OutOfTimeError):
            if isinstance(material, BoxMaterial):
                some = tuple(shuffled(material.train)[: course.photos])
                train_detector(origin, replace(material, train=some), run)
            else:
                some_photos = tuple(shuffled(material.samples)[: course.photos])
                photos = replace(material.photos, train=some_photos)
                train_classifier(spec, start, replace(material, photos=photos), run)
        if not resumes and end is None:
            expected = course.epochs * course.photos * self.view_seconds(work)
            entries.pace *= (time.monotonic() - began) / (expected + entries.pace * _RUN_SECONDS)
        best = Checkpoint.parse(files.checkpoint.read_bytes(), files.checkpoint).record.best
        assert best is not None
        course.score = best.validation_score
        self.journal.save()
        files.checkpoint.unlink()
        self.on_step(f"  validation {course.score:.1%}")
        return course.score

    def clear(self, *patterns: str) -> None:
        """Remove these runs' files, or all: a new search would take an old one's for its own."""
        for pattern in patterns or ("trial*", "teacher", "final"):
            for suffix in (".falconet", ".checkpoint"):
                for file in self.journal.folder.glob(pattern + suffix):
                    file.unlink()


def _trial_name(round_number: int, index: int) -> str:
    return f"trial{round_number + 1}-{index + 1}"
