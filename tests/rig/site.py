"""A cluster and a registry, and the guests launched against them."""

from contextlib import contextmanager

from rig import cluster, node, registry
from rig.guest import Guest
from rig.metadata import INSTANCE_ID, Metadata


class Site:
    def __init__(self, folder, cluster, registry):
        self.folder, self.cluster, self.registry = folder, cluster, registry
        self.running = []

    @contextmanager
    def launch(
        self,
        name,
        image,
        user_data,
        disks=(),
        settle=True,
        authorized=True,
        instance_id=INSTANCE_ID,
        cores=1,
    ):
        """Boots a guest that would join as node `name`, and destroys it after the block."""
        folder = self.folder / "guests" / name
        folder.mkdir(parents=True)
        metadata = Metadata(name, instance_id, self.cluster.region, user_data)
        guest = Guest(folder, image, metadata, disks, cores)
        self.authorize(guest, authorized)
        guest.create({node.KUBELET_CLIENT: self.cluster.admin_pem})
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

    def authorize(self, guest, authorized=True):
        """Gives the guest a credential that the API server takes, or one that it answers with 401.

        kubelet asks for its credential as it starts, and again after each 401.
        """
        credential = self.cluster.node_credential(guest.name, authorized)
        guest.metadata.credentials[self.cluster.name] = credential


@contextmanager
def serve(folder):
    with cluster.serve(folder / "cluster") as api, registry.serve(folder / "registry") as images:
        yield Site(folder, api, images)
