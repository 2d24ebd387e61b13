"""What the `Watcher`s of a `RunaiWorkload` run."""

from collections.abc import Mapping
from typing import Any

from inferstack.runai.provider import project_of
from inferstack.runai.values import Json
from inferstack.runai.waiting import Awaited, require_completed, require_serving
from inferstack.runai.workloads import INFERENCES, TRAININGS, Workloads


class TrainingWatch:
    """Waits for the training workload that fetches the weights."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._settings = settings

    def probe(self) -> None:
        require_completed(_awaited(self._settings, TRAININGS, patient=False))

    def wait(self) -> Json:
        job = _awaited(self._settings, TRAININGS)
        advice = (
            f"Its log says why: runai training logs {job.name} -p {job.workloads.project.name}\n"
            "  The usual causes: the Hub refused hfToken, or runAsGid cannot write to the data source."
        )
        return job.until(lambda: require_completed(job), self._settings["timeoutSeconds"], advice)


class ServingWatch:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._settings = settings

    def probe(self) -> None:
        self._look(_awaited(self._settings, INFERENCES, patient=False))

    def wait(self) -> Json:
        workload = _awaited(self._settings, INFERENCES)
        advice = (
            "The workload stays in the stack. The engine's log: "
            f"runai inference distributed logs {workload.name} -p {workload.workloads.project.name}"
        )
        return workload.until(lambda: self._look(workload), self._settings["timeoutSeconds"], advice)

    def _look(self, workload: Awaited) -> Json:
        settings = self._settings
        return require_serving(
            workload,
            pods=settings["pods"],
            served_name=settings["servedName"],
            task=settings.get("task", "generate"),
            port=settings["servingPort"],
        )


def _awaited(settings: Mapping[str, Any], path: str, *, patient: bool = True) -> Awaited:
    return Awaited(Workloads(project_of(settings, patient=patient), path), settings["id"], settings["name"])
