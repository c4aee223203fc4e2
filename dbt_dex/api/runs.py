"""The API's methods for runs and jobs."""

from dbt_dex.commands import drop_table, job_export, jobs, runs
from dbt_dex.report import Report
from dbt_dex.scope import Scope


class Runs:
    scope: Scope

    def runs_list(
        self,
        *,
        model: str | None = None,
        status: str | None = None,
        job: str | None = None,
        limit: int = 20,
        offset: int = 0,
    ) -> Report:
        return runs.list_runs(self.scope, model=model, status=status, job=job, limit=limit, offset=offset)

    def runs_show(self, run_id: str | None = None, *, wait: bool = False, timeout: float | None = None) -> Report:
        return runs.show(self.scope, run_id, wait=wait, timeout=timeout)

    def runs_cancel(self, run_id: str | None = None, *, model: str | None = None) -> Report:
        return runs.cancel(self.scope, run_id, model=model)

    def jobs_list(self) -> Report:
        return jobs.list_jobs(self.scope)

    def jobs_models(self, name: str, *, force_refresh: bool = False) -> Report:
        return jobs.models(self.scope, name, force_refresh=force_refresh)

    def jobs_run(
        self, name: str | None = None, *, due: bool = False, force_refresh: bool = False, detach: bool = False
    ) -> Report:
        return jobs.run(self.scope, name, due=due, force_refresh=force_refresh, detach=detach)

    def jobs_set_active(self, active: bool) -> Report:
        return jobs.set_active(self.scope, active)

    def jobs_export(self, *names: str, format: str = "crontab") -> Report:
        """The schedule is in `data["text"]`."""
        return job_export.export(self.scope, format, names)

    def drop_table(self, model: str, *, yes: bool = False) -> Report:
        return drop_table.drop_table(self.scope, model, yes=yes)
