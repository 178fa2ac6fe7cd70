"""What the model knows. Lists keep the order of creation, and ids are only passed back."""

import collections
import dataclasses

DISK = 64  # MiB, of every sandbox and named workspace.
MAX_TRANSFER = 4096
MAX_SANDBOXES = {"acme": 3}
MAX_DISKS = {"beta": 4}  # The policy adds most of another, which is room for a few snapshots.
LAYOUTS = {"default": [], "plain": [], "laid": ["a", "a/b"], "private": []}
GRANTED = {"acme": list(LAYOUTS)[:-1], "beta": list(LAYOUTS)[:-1], "root": list(LAYOUTS)}
TIMES = "lifetime: 100h, max_lifetime: 10000h, idle_timeout: 100h, retention: 100h"
GRANTS = "templates: [default, plain, laid], specs: [memory], environments: [host]"
POLICY = f"""
version: 1
specs:
  memory: {{storage: memory, disk: {DISK}MiB, max_transfer: 4KiB, {TIMES}}}
  disk: {{disk: {DISK}MiB, max_transfer: 4KiB, {TIMES}}}
environments: {{host: {{image: host}}}}
templates:
  default: {{spec: memory, environment: host}}
  plain: {{spec: disk, environment: host}}
  laid: {{spec: disk, environment: host, layout: [a, a/b]}}
  private: {{spec: memory, environment: host}}
tenants:
  acme: {{users: [cubby-one], {GRANTS}, max_sandboxes: {MAX_SANDBOXES["acme"]}}}
  beta: {{users: [cubby-two], {GRANTS}, max_disk: {MAX_DISKS["beta"] * DISK + DISK - 4}MiB}}
"""

USERS = ("agent", "admin")
LOOKERS = ("agent", "approver", "admin")
ADMINS = ("admin",)


@dataclasses.dataclass(eq=False)
class Box:
    id: str
    tenant: str
    template: str
    layout: list
    files: dict  # {path: bytes, or None for a folder}. A named workspace's is the same object.
    shared: str = ""
    agent: str = ""
    workspace: str = ""
    state: str = "stopped"  # Or, in the model alone, "destroyed".
    evicted: bool = False  # It expired, and its named workspace was then removed or taken.
    before_pause: str = ""
    attached: set = dataclasses.field(default_factory=set)
    sleepers: list = dataclasses.field(default_factory=list)  # Background commands that run.
    home: bytes = b""  # One file in HOME.

    @property
    def live(self):
        return self.state in ("stopped", "running", "paused")


@dataclasses.dataclass(eq=False)
class Snapshot:
    id: str
    tenant: str
    template: str
    files: dict
    name: str
    removed: bool = False


@dataclasses.dataclass(eq=False)
class Actor:
    """A user, perhaps naming a tenant, or a token."""
    tenant: str
    user: str = "root"
    role: str = "admin"
    names: str = ""
    id: str = ""
    secret: str = ""
    box: Box = None
    maker: object = None
    revoked: bool = False

    @property
    def valid(self):
        return (not self.revoked and (not self.maker or self.maker.valid)
                and (not self.box or self.box.state != "destroyed"))

    def sees(self, tenant):
        is_root = self.tenant == "root" and self.role == "admin"
        return tenant == self.tenant or (is_root and not self.box and not self.names)

    def reaches(self, box):
        return box.state != "destroyed" and self.sees(box.tenant) and self.box in (None, box)


class World:
    def __init__(self):
        self.boxes, self.snapshots, self.tokens = [], [], []
        self.workspaces = {}  # {(tenant, name): files}
        self.templates = {}  # {(tenant, name): layout}
        self.trail = collections.Counter()  # {(tenant, operation): how many succeeded}

    def live(self, tenant):
        return [box for box in self.boxes if box.tenant == tenant and box.live]

    def holder(self, tenant, workspace):
        return next((box for box in self.live(tenant) if box.workspace == workspace), None)

    def evict(self, tenant, workspace):
        for box in self.boxes:
            box.evicted |= bool(workspace) and (box.tenant, box.workspace) == (tenant, workspace)

    def layout(self, tenant, template):
        """None unless the tenant may use that template."""
        if template in GRANTED[tenant]:
            return LAYOUTS[template]
        return self.templates.get((tenant, template))

    def is_full(self, tenant, sandboxes, disks):
        """Whether that many more would pass a quota."""
        disks += sum(box.tenant == tenant and box.state != "destroyed" for box in self.boxes)
        disks += sum(owner == tenant for owner, _ in self.workspaces)
        sandboxes += len(self.live(tenant))
        return (sandboxes > MAX_SANDBOXES.get(tenant, sandboxes)
                or disks > MAX_DISKS.get(tenant, disks))
