"""What people do to endpoints and history, and who may. The API and the portal are thin over it."""

from dispatcher.engine.engine import Engine
from dispatcher.manage.access import Access
from dispatcher.manage.controls import Controls
from dispatcher.manage.deliveries import Deliveries
from dispatcher.manage.endpoints import Endpoints
from dispatcher.manage.events import Events
from dispatcher.manage.importing import Importer
from dispatcher.manage.outbox import Outbox
from dispatcher.manage.status import Monitor
from dispatcher.manage.workspaces import Workspaces


class Manager:
    """Each operation takes the ``Caller`` first, and raises a ``DispatcherError`` to refuse."""

    def __init__(self, engine: Engine, operator_token: str | None) -> None:
        self.engine = engine
        self.access = Access(engine, operator_token)
        self.endpoints = Endpoints(engine, self.access)
        self.importer = Importer(engine, self.endpoints)
        self.deliveries = Deliveries(engine, self.access)
        self.controls = Controls(engine, self.access, self.endpoints, self.deliveries)
        self.events = Events(engine, self.deliveries)
        self.workspaces = Workspaces(engine, self.endpoints)
        self.outbox = Outbox(engine)
        self.monitor = Monitor(engine)
