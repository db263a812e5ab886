"""A cluster and a registry, and the guests launched against them."""

import json
from contextlib import contextmanager

from rig import cluster, registry
from rig.guest import Guest


class Site:
    def __init__(self, folder, cluster, registry):
        self.folder, self.cluster, self.registry = folder, cluster, registry
        self.running = []

    @contextmanager
    def launch(self, name, image, user_data, disks=(), settle=True):
        """Boots a guest that would join as node `name`, and destroys it after the block."""
        folder = self.folder / "guests" / name
        folder.mkdir(parents=True)
        credential = json.dumps(self.cluster.node_credential(name))
        guest = Guest(folder, name, image, disks)
        guest.create(user_data, {f"credentials/{self.cluster.name}": credential})
        guest.start()
        self.running.append(guest)
        try:
            if settle:
                guest.settle()
            yield guest
        except Exception as error:
            error.add_note(guest.last_words())
            raise
        finally:
            self.running.remove(guest)
            guest.destroy()


@contextmanager
def serve(folder):
    with cluster.serve(folder / "cluster") as api, registry.serve(folder / "registry") as images:
        yield Site(folder, api, images)
