"""Waits for a download Job, and runs one that failed earlier again."""

import time
from collections.abc import Mapping, Sequence
from functools import cached_property

from inferstack.errors import Failure
from inferstack.kubernetes.api_error import if_allowed
from inferstack.kubernetes.manifests.apis import LOCAL_QUEUE
from inferstack.kubernetes.manifests.names import Manifest
from inferstack.kubernetes.watch.causes import cause_of
from inferstack.kubernetes.watch.diagnosis import condition, words_of
from inferstack.kubernetes.watch.pods import PodWatch
from inferstack.kubernetes.watch.waits import Wait

_JOB_UID = "batch.kubernetes.io/controller-uid"
_DELETION_SECONDS = 60
_MOST_EVICTIONS = 3


def _is(job: Manifest, *kinds: str) -> bool:
    return any(condition(job, kind).get("status") == "True" for kind in kinds)


class DownloadWatch(PodWatch):
    """Further settings: `job`, the manifest, and `claim`."""

    def probe(self) -> None:
        job = self._job()
        # Clusters tidy finished Jobs away, which is no reason to think that the weights went too.
        if job and (not _is(job, "Complete") or self._predates_claim(job)):
            raise Failure(f"{self.name} has not completed.")

    def wait(self) -> Mapping[str, str] | None:
        job = self._job()
        # A Job cannot be restarted, and what mends one, such as a new token, does not change it.
        if job is None or _is(job, "Failed", "FailureTarget") or self._predates_claim(job):
            self.api.delete("batch/v1", "Job", self.name)
            deadline = time.monotonic() + _DELETION_SECONDS
            while self._job() and time.monotonic() < deadline:
                time.sleep(0.5)
            self.api.create(self.settings["job"])
        return super().wait()

    def awaited(self, pods: Sequence[Manifest]) -> str | None:
        job = self._job()
        if job is None:
            raise Failure(f"Job {self.name} was deleted while it ran. Run `pulumi up` again.")
        if _is(job, "Failed", "FailureTarget"):
            for pod in self.current(pods):
                self.note_crashes(pod)
            last = max(self.crashes.values(), key=lambda crash: crash.finished_at, default=None)
            self.crashes = {last.incarnation: last} if last else {}
            cause = self.crash_report() or condition(job, "Failed").get("message", "")
            raise Failure(f"Job {self.name} failed. The next `pulumi up` runs it again.\n{cause}")
        return None if _is(job, "Complete") else "the download"

    def current(self, pods: Sequence[Manifest]) -> list[Manifest]:
        return [pod for pod in super().current(pods) if pod["metadata"]["labels"].get(_JOB_UID) == self._uid]

    def podless_waits(self) -> list[Wait]:
        """Kueue suspends any Job in a namespace that has a LocalQueue named `default`."""
        if not (self._job() or {}).get("spec", {}).get("suspend"):
            return []
        own, kueue = {"kueue.x-k8s.io/job-uid": self._uid}, (LOCAL_QUEUE.api_version, "Workload")
        workloads = if_allowed(self.api.list, *kueue, own) if self.api.serves(*kueue) else None
        said = words_of(condition(workloads[0], "QuotaReserved")) if workloads else ""
        said = said or "Suspended: its Job is held back"
        return [Wait(self.name, cause_of("queue", said), said)]

    def lacks_pods(self, pods: Sequence[Manifest]) -> bool:
        return not self.current(pods)

    def fail_if_crashing(self, earlier: set[str]) -> None:
        """The Job counts its own attempts, but no eviction, since a node may merely have been drained."""
        evicted = [
            crash for key, crash in self.crashes.items() if crash.ending == "Evicted" and key not in earlier
        ]
        if len(evicted) >= _MOST_EVICTIONS:
            raise Failure(
                f"Job {self.name} was evicted {len(evicted)} times: {evicted[-1].last_words}\n"
                "  Its node lacks memory, or disk for the image. Choose others in cache.podOverrides."
            )

    @cached_property
    def _uid(self) -> str | None:
        job = self._job()
        return str(job["metadata"]["uid"]) if job else None

    def _job(self) -> Manifest | None:
        return self.api.get("batch/v1", "Job", self.name)

    def _predates_claim(self, job: Manifest) -> bool:
        claim = self.api.get("v1", "PersistentVolumeClaim", self.settings["claim"])
        return not claim or bool(
            job["metadata"]["creationTimestamp"] < claim["metadata"]["creationTimestamp"]
        )
