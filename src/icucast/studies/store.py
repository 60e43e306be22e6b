"""Finished jobs on disk, each under a hash of the data, its settings and the code that ran it."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from hashlib import blake2b
from pathlib import Path
from typing import Any

import numpy as np

import icucast
from icucast import stored
from icucast.cohort.cohort import Cohort
from icucast.errors import InputError
from icucast.outputs import MANIFEST, check_folder, new_file, new_folder
from icucast.studies.jobs import Job, PretrainingJob
from icucast.studies.user_code import method_version

JOBS = "jobs"
# A job's result may depend on any other part of the package. These only read files or present results.
_NOT_IN_A_JOB = {"sources", "ingest", "evidence", "report", "service", "api", "cli", "named", "__pycache__"}


@cache
def code_version() -> str:
    """A hash of the package's code and data files, the built-in model's weights among them."""
    package = Path(icucast.__file__).parent
    files = [path.relative_to(package) for path in package.rglob("[!.]*") if path.is_file()]
    digest = blake2b(digest_size=16)
    for name in sorted(file.as_posix() for file in files if _NOT_IN_A_JOB.isdisjoint(file.parts)):
        digest.update(name.encode() + (package / name).read_bytes())
    return digest.hexdigest()


def data_version(cohort: Cohort) -> str:
    arrays: dict[str, np.ndarray] = {}
    content = (cohort.variables, cohort.outcomes, cohort.stays, cohort.events, cohort.examples, cohort.step)
    digest = blake2b(json.dumps(stored.outlined(content, arrays)).encode(), digest_size=16)
    for array in arrays.values():
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


class Store:
    """The jobs of one study, in its output folder."""

    def __init__(self, out: Path, cohort: Cohort, study: object, overwrite: bool) -> None:
        """Resumes the same study. Another needs `overwrite`, and still reuses the jobs that they share."""
        self.out = out
        self._data = data_version(cohort)
        self._used: set[str] = set()
        self._method_version = cache(method_version)  # for this study only, as a notebook's code may change
        self._mark = out / JOBS / "study.txt"
        name = _hashed(self._data, study)
        if self._mark.is_file() and self._mark.read_text(encoding="utf-8") == name:
            overwrite = True
        elif self._mark.is_file() and not overwrite:
            raise InputError(
                f"{out} holds another study: its data, methods or options differ. Name another folder, "
                "or pass --overwrite, which keeps the finished jobs that the two have in common."
            )
        check_folder(out, overwrite)
        ours = (out / MANIFEST).read_text(encoding="utf-8").splitlines() if (out / MANIFEST).exists() else []
        if JOBS not in ours:
            if (out / JOBS).exists():
                raise InputError(f"{out} holds your own {JOBS}. Move that, or name another folder.")
            out.mkdir(parents=True, exist_ok=True)
            (out / MANIFEST).write_text("\n".join([*ours, JOBS]), encoding="utf-8")
        (out / JOBS).mkdir(exist_ok=True)
        with new_file(self._mark) as draft:
            draft.write_text(name, encoding="utf-8")

    def get(self, job: Job | PretrainingJob) -> Any:
        """The job's result, or None where it is missing or damaged, and so must be run."""
        try:
            return stored.read(*self._files(job), "job")
        except InputError:
            return None

    def put(self, job: Job | PretrainingJob, result: Any) -> None:
        outline, arrays = self._files(job)
        with new_file(outline) as outline_draft, new_file(arrays) as arrays_draft:  # the outline lands last
            stored.write(result, outline_draft, arrays_draft, "job")

    def keep(self, job: Job | PretrainingJob) -> None:
        """Count the job as this study's, without reading it."""
        self._files(job)

    @contextmanager
    def results(self) -> Iterator[Path]:
        """A draft folder for the results. It replaces the old one whole, less other studies' jobs."""
        with new_folder(self.out, overwrite=True) as draft:
            yield draft
            (draft / JOBS).mkdir()
            for path in (self.out / JOBS).iterdir():
                if path.stem in self._used or path == self._mark:
                    shutil.copy(path, draft / JOBS)

    def _files(self, job: Job | PretrainingJob) -> tuple[Path, Path]:
        key = _hashed(self._data, job, code_version(), self._method_version(job.method))
        self._used.add(key)
        return self.out / JOBS / f"{key}.json", self.out / JOBS / f"{key}.safetensors"


def _hashed(*parts: object) -> str:
    text = re.sub(r" at 0x[0-9a-fA-F]+", "", repr(parts))  # a function's address differs in each process
    return blake2b(text.encode(), digest_size=16).hexdigest()
