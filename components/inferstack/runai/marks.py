"""Reads the mark that says whose a workload or an asset is."""

from inferstack.errors import Failure
from inferstack.ownership import UNMARKED, how_to_take_over, ids_to_take_over


def require_ours(found: str | None, ours: str, what: str, fix: str) -> None:
    """A mark is a digest of the project's, stack's and resource's names, and then the state's id."""
    names, _, state = (found or "").partition(".")
    rival = {"id": state} if state else UNMARKED
    if ours in (found, names) or (names == ours.partition(".")[0] and rival["id"] in ids_to_take_over()):
        return
    if names != ours.partition(".")[0]:
        raise Failure(f"{what} that this stack did not make.\n  {fix}")
    raise Failure(
        f"{what} that belongs to another state of this project and stack, such as another clone's.\n"
        f"  Share its backend, or give the deployment another name. {how_to_take_over(rival)}"
    )
