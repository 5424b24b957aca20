"""Nothing shows that a model in memory is the one that was asked before, except its replies.

So it is asked again, under a new revision, and that run is compared with the stored ones after.
No revision ever gets replies from two calls, unless the user names it.
"""

import secrets
import shutil

from statebench_lite.errors import warn
from statebench_lite.models.run_report import RunReport
from statebench_lite.records import Row, canonical_json
from statebench_lite.store import Run, Store

_OURS = "auto-"
# The replies of one run that the other lacks. Scores may differ by rounding.
_LACKING = """select own.reply_status = 'error' and other.item_id is not null as retried
    from (from results where run_id = $own) own
    left join (from results where run_id = $other) other using (item_id, attempt)
    where (own.reply_status, own.response, own.reasoning, own.choice_index, own.lost_at)
        is distinct from
        (other.reply_status, other.response, other.reasoning, other.choice_index, other.lost_at)
    or own.logprobs is distinct from other.logprobs
        and not coalesce(list_distance(own.logprobs, other.logprobs) < 1e-4, false)"""


def listed(runs: list[Run]) -> str:
    """The runs' revisions, as they are passed to `run`."""
    return " or ".join(f"revision={run.revision!r}" for run in runs)


class Trial:
    """One asking of a model that nobody has vouched for."""

    def __init__(self, db: Store) -> None:
        self.revision = _OURS + secrets.token_hex(4)
        # Runs that begin later are no rivals, or two that end together could each drop itself.
        self._db, self._earlier = db, list(db.runs.values())

    def rivals(self, name: str, identity: Row) -> list[Run]:
        """The stored runs that differ only in their revision, the newest first."""
        wanted = [name], canonical_json(identity)
        same = [x for x in self._earlier if (x.models, canonical_json(x.settings)) == wanted]
        return sorted(same, key=lambda run: run.created_at or "", reverse=True)

    def _lacking(self, own: Run, other: Run) -> list[bool]:
        """For each reply that `other` lacks, whether it is an error that was asked again there."""
        ids = {"own": own.run_id, "other": other.run_id}
        return self._db.sql(_LACKING, ids)["retried"].to_list()

    def settle(self, report: RunReport) -> None:
        """Drops the new run if a stored one has all its replies, or else those that it covers."""
        db = self._db
        db.refresh()
        if not (new := db.runs.get(report.run_id)):
            return
        rivals = [run for run in self.rivals(report.model, new.settings) if run.run_id in db.runs]
        if same := next((run for run in rivals if not self._lacking(new, run)), None):
            shutil.rmtree(db.run_folder(new.run_id))
            report.run_id, report.revision, report.was_stored = same.run_id, same.revision, True
            return
        for run in rivals:
            # Extending it instead would give these replies to the model that it was made by.
            if (run.revision or "").startswith(_OURS) and all(self._lacking(run, new)):
                db.remove(run.run_id)
                report.replaced.append(run.revision)
        if apart := [run for run in rivals if run.revision not in report.replaced]:
            warn(
                f"{report.model} has other stored replies, so these are a new variant, "
                f"revision={report.revision}. To add to a stored one, pass {listed(apart[:3])}"
            )
