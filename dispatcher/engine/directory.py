"""Every endpoint's lane, by number, by id and by workspace."""

import asyncio

from dispatcher.config import Config
from dispatcher.engine.lane import Lane, WindowBudget, Workspace
from dispatcher.engine.rate import Rate, with_limit
from dispatcher.errors import ConfigError
from dispatcher.model import Endpoint, Row, Standing
from dispatcher.outbox.rules import OPERATOR_WORKSPACE
from dispatcher.store import workspaces
from dispatcher.store.attempts import Spend
from dispatcher.store.workspaces import Quotas, Tombstone
from dispatcher.wire import Profile


class Directory:
    def __init__(self, config: Config, profiles: dict[str, Profile]) -> None:
        self._config, self._profiles = config, profiles
        self.budget = WindowBudget()
        self.lanes: dict[int, Lane] = {}  # oldest first
        self.by_id: dict[str, Lane] = {}
        self.workspaces: dict[str, Workspace] = {}
        self.quotas: dict[str, Quotas] = {}
        self.tombstones: dict[str, Tombstone] = {}
        # By digest. They outlive the endpoints, or replacing those would renew a quota.
        self._workspace_rates: dict[str, Rate] = {}
        # Held from matching events until they are stored, and by whatever changes who matches.
        self.changing = asyncio.Lock()

    def add(self, endpoint: Endpoint, standing: Standing) -> Lane:
        workspace = self.workspaces.get(endpoint.workspace_id)
        if workspace is None:
            workspace = self.workspaces[endpoint.workspace_id] = Workspace(endpoint.workspace_id)
            self.apply_quotas(workspace.id)
        lane = Lane(workspace, standing, self.budget)
        self.configure(lane, endpoint)
        workspace.lanes.append(lane)
        self.lanes[endpoint.key] = self.by_id[endpoint.id] = lane
        return lane

    def restore(self, endpoint: Endpoint, standing: Standing) -> None:
        """Add a stored endpoint, whose profile may have been edited since."""
        try:
            if endpoint.profile not in self._profiles:
                raise ValueError("the config does not define it")
            for secret in filter(None, (endpoint.secret, endpoint.old_secret)):
                self._profiles[endpoint.profile].check_secret(secret)
        except ValueError as error:
            raise ConfigError(
                f"endpoint {endpoint.id} cannot use its profile {endpoint.profile}: {error}",
                hint=f"Put [profiles.{endpoint.profile}] back as it was. "
                "Move its endpoints to another profile before you change or remove it.",
            ) from None
        self.add(endpoint, standing)

    def configure(self, lane: Lane, endpoint: Endpoint) -> None:
        profile = self._profiles[endpoint.profile]
        lane.configure(endpoint, profile, self._config.delivery.concurrency)

    def remove(self, lane: Lane) -> None:
        lane.deleted = True
        lane.forget_window()
        del self.lanes[lane.endpoint.key], self.by_id[lane.endpoint.id]
        lane.workspace.lanes.remove(lane)
        if not lane.workspace.lanes:
            del self.workspaces[lane.workspace.id]

    def lanes_of(self, workspace_id: str) -> list[Lane]:
        workspace = self.workspaces.get(workspace_id)
        return workspace.lanes if workspace else []

    def own_lanes(self, workspace_id: str) -> list[Lane]:
        """Without those that may be an earlier customer's."""
        return [lane for lane in self.lanes_of(workspace_id) if not lane.standing.quarantined]

    def endpoint_limit(self, workspace_id: str) -> int:
        own = self.quotas.get(workspace_id)
        if own is None or own.endpoint_limit is None:
            return self._config.limits.endpoints_per_workspace
        return own.endpoint_limit

    def deliveries_per_minute(self, workspace_id: str) -> int | None:
        own = self.quotas.get(workspace_id)
        if own is not None and own.deliveries_per_minute is not None:
            return own.deliveries_per_minute
        # The default is the customers' plan, and must not hold back the operator's alerts.
        is_customer = workspace_id != OPERATOR_WORKSPACE
        return self._config.limits.deliveries_per_minute if is_customer else None

    def apply_quotas(self, workspace_id: str) -> None:
        if workspace := self.workspaces.get(workspace_id):
            digest, rates = workspaces.digest(workspace_id), self._workspace_rates
            workspace.rate = with_limit(rates.get(digest), self.deliveries_per_minute(workspace_id))
            if workspace.rate is not None:
                rates[digest] = workspace.rate

    def restore_spends(self, spends: list[Spend]) -> None:
        """Count the last run's attempts against the rates."""
        for at, key, digest in spends:
            if (lane := self.lanes.get(key)) and lane.rate:
                lane.rate.spend(at)
            self._workspace_rates.setdefault(digest, Rate(1)).spend(at)

    def tombstone(self, workspace_id: str) -> Tombstone | None:
        return self.tombstones.get(workspaces.digest(workspace_id)) if self.tombstones else None

    def is_erased(self, row: Row) -> bool:
        tombstone, anchor = self.tombstone(row.event.workspace_id), row.anchor
        if tombstone is None or anchor is None:
            return False
        older = anchor.created_at is not None and anchor.created_at <= tombstone.erased_at
        return not tombstone.reopened or anchor.seq <= tombstone.after_seq or older
