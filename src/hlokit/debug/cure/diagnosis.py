"""`diagnose`: the pass whose output is wrong, and the cure, both found on real XLA."""

from __future__ import annotations

import contextlib
import dataclasses
import string
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from hlokit.backends.xla.backend import XlaBackend
from hlokit.debug.cure.halving import Outcome, fewest
from hlokit.debug.cure.remedies import DISABLE, Cure, Remedy, remedies_for
from hlokit.debug.disagreement import Trial, symptom
from hlokit.debug.pass_bisection import FaultyPass, Step, first_faulty, pass_dumps
from hlokit.errors import HloError
from hlokit.formats.loading import load
from hlokit.replay.comparison import Comparison, arrays_of
from hlokit.replay.running import backend_named
from hlokit.reports import Report, Section
from hlokit.units import counted

_OPTIMIZED = "the module is already optimized"
_BEFORE = "the dump from before optimization"


@dataclasses.dataclass(frozen=True, repr=False)
class Diagnosis(Report):
    """What XLA's own passes and flags tell of a fault."""

    backend: XlaBackend
    """The one that has the fault."""
    cure: Cure | None = None
    faulty_pass: FaultyPass | None = None
    """The first whose output is wrong. A fault in code generation has none."""
    tried: tuple[Remedy, ...] = ()
    notes: tuple[str, ...] = ()

    def cures(self, trial: Trial) -> bool:
        """Whether its cure makes the answer of this trial right."""
        return self.cure is not None and trial.passes(self.cure.applied(self.backend))

    def fits(self, trial: Trial) -> bool:
        """Whether another case that goes wrong does so for the same reason, as far as is known."""
        if self.cure:
            return self.cures(trial)
        if not self.faulty_pass:
            return True
        with _dumping(trial, self.backend) as dumps:
            found = _faulty_pass(trial, dumps)
        # Some passes get a new number in each compile.
        return found is not None and _stem(found) == _stem(self.faulty_pass)

    def noting(self, *notes: str) -> Diagnosis:
        """A copy with more notes."""
        return dataclasses.replace(self, notes=(*self.notes, *notes))

    def _sections(self, top: int | None) -> Iterator[Section]:
        if self.faulty_pass:
            yield from self.faulty_pass._sections(top)
        if self.cure:
            yield from self.cure._sections(top)
        else:
            passes = sum(each.option == DISABLE for each in self.tried)
            flags = counted(len(self.tried) - passes, "flag")
            yield f"nothing cures it, of {passes} of XLA's passes and {flags} that were tried"
        yield list(self.notes)

    def _data(self, top: int | None) -> Any:
        found = {"faulty_pass": self.faulty_pass, "cure": self.cure}
        return found | {"jaxlib": self.backend.version, "notes": self.notes}


def diagnose(trial: Trial, fault: Comparison, guess: Diagnosis | None = None) -> Diagnosis | None:
    """None unless the trial's backend is XLA. A `guess` comes back if its cure works here too."""
    backend = backend_named(trial.judge.backend)
    if not isinstance(backend, XlaBackend):
        return None
    found = Diagnosis(backend)
    has_passes = not trial.module["is_scheduled"] or backend.passes == "all"
    if not has_passes:
        anew = dataclasses.replace(backend, passes="all")
        if has_passes := symptom(_attempt(trial, anew)) == symptom(fault):
            found = Diagnosis(anew).noting(f"{_OPTIMIZED}, so XLA optimized it afresh for this")
        else:
            found = found.noting(f"{_OPTIMIZED}: to search XLA's passes, give {_BEFORE}")
    if guess and guess.cure and (has_passes or not guess.cure.passes):
        trial.judge.on_test("trying the cure on the whole module")
        guessed = dataclasses.replace(guess, backend=found.backend, notes=found.notes)
        if guessed.cures(trial):
            return guessed
    if not has_passes:
        return _searched(found, trial, fault, [], [])
    # A pass that fails leaves no dump, so then the dump before it must be there to name it.
    is_cut_short = "while compiling" in (fault.problem or "")
    with _dumping(trial, found.backend, every=is_cut_short) as dumps:
        steps = Step.of_all(dumps)
        faulty = None if fault.problem else _faulty_pass(trial, dumps)
    suspects = [faulty.name] if faulty else []
    if is_cut_short and steps:
        suspects = [steps[-1].next, steps[-1].name]
        with _dumping(trial, found.backend) as dumps:
            steps = Step.of_all(dumps)
    found = dataclasses.replace(found, faulty_pass=faulty)
    found = _searched(found, trial, fault, passes := Step.passes(steps), suspects)
    if not found.cure:  # with those off, others may do the same
        off = Cure.on(backend, [each for each in found.tried if each.option == DISABLE])
        with _dumping(trial, off.applied(found.backend)) as dumps:
            others = [each for each in Step.passes(Step.of_all(dumps)) if each not in passes]
        if others:
            found = _searched(found, trial, fault, [*passes, *others], suspects)
    return found


def tried_as_flags(found: Diagnosis, trial: Trial) -> Diagnosis:
    """The search gives XLA options, which need no new process. Users may give it flags."""
    if not found.cure:
        return found
    trial.judge.on_test("trying the cure as XLA_FLAGS")
    flags = f"{found.backend.all_flags} {found.cure.xla_flags}"
    if trial.passes(dataclasses.replace(found.backend, flags=flags)):
        return found.noting(f"both were tried on the whole module, with {_jaxlib(found)}")
    return found.noting(f"with {_jaxlib(found)} only compiler_options cures the whole module")


def _stem(faulty: FaultyPass) -> str:
    return faulty.name.rstrip(string.digits)


def _jaxlib(found: Diagnosis) -> str:
    return f"jaxlib {found.backend.version}"


def _searched(
    found: Diagnosis,
    trial: Trial,
    fault: Comparison,
    passes: Sequence[str],
    suspects: Sequence[str],
) -> Diagnosis:
    backend = found.backend
    remedies = remedies_for(backend.platform, passes, suspects)
    unknown: set[Remedy] = set()

    def test(chosen: Sequence[Remedy]) -> Outcome:
        chosen = [each for each in chosen if each not in unknown]
        trial.judge.on_test(f"looking for a cure, with {len(chosen)} of {len(remedies)} off")
        seen = _attempt(trial, Cure.on(backend, chosen).applied(backend))
        if lacking := {each for each in chosen if f"option: '{each.option}'" in str(seen.problem)}:
            unknown.update(lacking)
            return test(chosen)
        if seen.matches:
            return "cured"
        if symptom(seen) != symptom(fault):
            return "broken"
        return "same" if _wrong_elements(seen) == _wrong_elements(fault) else "changed"

    needed = fewest(remedies, test)
    tried = tuple(each for each in remedies if each not in unknown)
    return dataclasses.replace(
        found, cure=Cure.on(backend, needed) if needed else None, tried=tried
    )


def _attempt(trial: Trial, backend: XlaBackend) -> Comparison:
    try:
        return trial.of(backend)
    except HloError as error:
        return Comparison(unchecked=error.message)


def _wrong_elements(fault: Comparison) -> list[object]:
    return [(each.mismatches, each.first and each.first.element) for each in fault.outputs]


@contextlib.contextmanager
def _dumping(trial: Trial, backend: XlaBackend, *, every: bool = False) -> Iterator[list[Path]]:
    """The module after each pass that changes it, or after `every` pass."""
    trial.judge.on_test("listing XLA's passes")
    with tempfile.TemporaryDirectory() as folder:
        options = {
            **backend.compiler_options,
            "xla_dump_to": folder,
            "xla_dump_hlo_as_proto": True,
            "xla_dump_hlo_module_re": ".*",
            "xla_dump_hlo_pass_re": ".+" if every else ".*",
        }
        _attempt(trial, dataclasses.replace(backend, compiler_options=options))
        try:
            compilations = pass_dumps(folder, None)
        except HloError:  # XLA failed before its first pass
            compilations = {}
        # Modules that the compiler makes for itself come later.
        yield compilations[min(compilations, key=lambda x: x.number or 0)] if compilations else []


def _faulty_pass(trial: Trial, dumps: list[Path]) -> FaultyPass | None:
    if not dumps:
        return None
    flat = [tuple(arrays_of(each)) for each in trial.inputs.devices]  # as XLA was given them
    judge = dataclasses.replace(trial.judge, reference="builtin")
    try:
        start = Trial(judge, load(dumps[0]), trial.inputs._replace(devices=flat))
        found = first_faulty(start, dumps)
    except HloError:  # the last dump holds what only XLA can run
        return None
    return found and dataclasses.replace(found, is_kept=False)
