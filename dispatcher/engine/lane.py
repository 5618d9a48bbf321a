"""One endpoint's share of memory: its settings, its standing and a small window of its queue."""

from collections import OrderedDict

from dispatcher.egress import parse_url
from dispatcher.engine.matching import Filter, subscription
from dispatcher.engine.rate import Rate, with_limit
from dispatcher.model import Endpoint, Job, Standing
from dispatcher.wire import Profile, Sealer

FIRST_WIDTH = 2
DEEPEST_WINDOW = 256
JOB_BYTES = 600  # what a job costs beside its payload


class WindowBudget:
    """The bytes in all windows. The fuller they are, the less the next one gets."""

    __slots__ = ("used",)
    TOTAL, SMALLEST_SHARE, LARGEST_SHARE = 12 << 20, 4096, 1 << 20

    def __init__(self) -> None:
        self.used = 0

    def share(self, among: int) -> int:
        even = (self.TOTAL - self.used) // (among + 8)
        return max(self.SMALLEST_SHARE, min(self.LARGEST_SHARE, even))


class Workspace:
    __slots__ = ("id", "lanes", "rate", "slots", "waiting")

    def __init__(self, id: str) -> None:
        self.id = id
        self.lanes: list[Lane] = []
        self.rate: Rate | None = None
        self.slots = 0
        self.waiting: OrderedDict[Lane, None] = OrderedDict()  # for its rate, or its slots


class Lane:
    __slots__ = (
        "_budget", "_sealer", "_sealer_until", "claimed", "deleted", "depth", "endpoint", "filter",
        "generation", "has_first_slot", "held_bytes", "in_flight", "limit", "more", "more_replays",
        "profile", "proven", "rate", "refilling", "replays", "retry_at", "standing", "subscribes",
        "target", "tests", "typical_size", "unsettled", "url", "width", "window", "workspace",
    )  # fmt: skip

    def __init__(self, workspace: Workspace, standing: Standing, budget: WindowBudget) -> None:
        self.workspace, self.standing, self._budget = workspace, standing, budget
        self.deleted = False
        self.url: str | None = None
        self.rate: Rate | None = None

        self.in_flight = 0
        self.width = FIRST_WIDTH  # grows towards the limit while the endpoint answers
        self.proven = standing.last_status is not None  # unlikely to sit on a slot
        self.has_first_slot = False

        self.tests: list[Job] = []
        self.window: list[Job] = []
        self.replays: list[Job] = []
        self.claimed: set[int] = set()  # in a window, in flight, or with a result not yet stored
        self.held_bytes = 0
        self.typical_size = 1000
        self.depth = DEEPEST_WINDOW

        # What the store holds beyond the claimed deliveries.
        self.more = self.more_replays = False
        self.retry_at: int | None = None
        self.refilling = False
        self.generation = 0  # a refill that began in an earlier one is out of date
        self.unsettled = 0  # failures not yet stored, which an ordered lane waits for

    def configure(self, endpoint: Endpoint, profile: Profile, default_concurrency: int) -> None:
        if self.url != endpoint.url:
            self.url, self.target = endpoint.url, parse_url(endpoint.url)
        self.endpoint, self.profile = endpoint, profile
        self.subscribes = subscription(endpoint.events)
        self.filter = Filter(endpoint) if endpoint.filter else None
        self.limit = 1 if endpoint.ordered else endpoint.concurrency or default_concurrency
        self.rate = with_limit(self.rate, endpoint.rate_per_minute)
        self._sealer: Sealer | None = None
        self._sealer_until = 0

    def sealer(self, now: int) -> Sealer:
        if self._sealer is None or now >= self._sealer_until:
            endpoint = self.endpoint
            secrets, self._sealer_until = [endpoint.secret], 1 << 62
            if endpoint.old_secret and now < (until := endpoint.old_secret_until or 0):
                secrets.append(endpoint.old_secret)
                self._sealer_until = until
            self._sealer = Sealer(self.profile, endpoint.id, secrets, endpoint.headers)
        return self._sealer

    @property
    def flowing(self) -> bool:
        if self.unsettled and self.endpoint.ordered:
            return False
        return self.standing.status == "active" and not self.deleted

    @property
    def held_in_order(self) -> bool:
        return self.endpoint.ordered and self.retry_at is not None

    def ready_queue(self) -> list[Job] | None:
        """The queue whose first job is next, if any job may go."""
        if self.window:
            return self.window
        if self.replays and not (self.more or self.refilling or self.held_in_order):
            return self.replays
        return None

    def wants_live(self) -> bool:
        return self.more and len(self.window) <= self.depth // 2

    def wants_replays(self) -> bool:
        return self.more_replays and not self.window and not self.replays

    def push_fresh(self, job: Job) -> None:
        """Take a new delivery straight in, or leave it to a refill where order or room says so."""
        if self.endpoint.ordered:  # only the store knows what is ahead of it
            self.more |= self.retry_at is None  # or else the retry's timer brings the refill
        elif (
            self.more
            or self.refilling
            or not self.flowing
            or len(self.window) >= DEEPEST_WINDOW
            or self.held_bytes + job.size > self._budget.share(0)
        ):
            self.more = True
        else:
            self.hold(self.window, job)

    def hold(self, queue: list[Job], job: Job) -> None:
        if job.delivery not in self.claimed:
            self.claimed.add(job.delivery)
            queue.append(job)
            cost = JOB_BYTES + (job.size if job.event.data else 0)
            self.held_bytes += cost
            self._budget.used += cost

    def take(self, queue: list[Job]) -> Job:
        job = queue.pop(0)
        cost = JOB_BYTES + (job.size if job.event.data else 0)
        self.held_bytes -= cost
        self._budget.used -= cost
        return job

    def forget_window(self) -> None:
        """Leave what is waiting to the store, and look there again."""
        self.claimed.difference_update(job.delivery for job in self.window + self.replays)
        self.more_replays |= bool(self.replays)
        self.window, self.replays = [], []
        self._budget.used -= self.held_bytes
        self.held_bytes = 0
        self.generation += 1
        self.more = True

    def note_retry(self, at: int | None) -> None:
        if at is not None and (self.retry_at is None or at < self.retry_at):
            self.retry_at = at
