"""A rig whose daemon serves DRA claims."""

from nodeplugin import names
from tests.standins.api_server import NODE
from tests.standins.kubelet import Driver
from tests.standins.rig import eventually


class ClaimRig:
    def __init__(self, rig, api):
        self.rig, self.api, self.driver = rig, api, None
        self.flags = ("--dra", f"--kubeconfig={api.kubeconfig}", f"--node-name={NODE}")
        self._met = set()

    def start(self, config, *flags, **options):
        self.rig.start(config, *self.flags, *flags, **options)
        self.driver = self.meet()
        return self

    def restart(self, *flags, tickets=True, **options):
        self.rig.kill()
        self.rig.spawn(*self.flags, *flags, **options)
        updates = self.rig.runtime.accept()
        self.rig.wait_ready(tickets)
        self.driver = self.meet()
        return updates

    def meet(self):
        """Connect to the driver's new socket as the kubelet does, and return the connection."""
        registry = self.rig.kubelet.root / "plugins_registry"
        [path] = eventually(lambda: set(registry.glob("*.sock")) - self._met)
        self._met.add(path)
        return Driver(path)

    def allocate(self, name, pool, seat=0, shared=False, constraints=(), percent=None, **wanted):
        request = {"name": "seat", "exactly": {"deviceClassName": names.DEVICE_CLASS, **wanted}}
        results = [
            {"request": "nic", "driver": "other.example.com", "pool": "x", "device": "y"},
            {
                "request": "seat",
                "driver": names.DRIVER,
                "pool": f"{NODE}/{pool}",
                "device": f"seat-{seat}",
            },
        ]
        if percent is not None:
            consumed = {"seats": "1", "percent": percent}
            results[1] |= {"device": "seats", "shareID": f"of-{name}", "consumedCapacity": consumed}
        self.api.claims[name] = {
            "metadata": {
                "uid": f"uid-{name}",
                "ownerReferences": [] if shared else [{"kind": "Pod"}],
            },
            "spec": {"devices": {"requests": [request], "constraints": constraints}},
            "status": {"allocation": {"devices": {"results": results}}},
        }

    def prepared(self, name, pool, **how):
        """Allocate and prepare a claim, and return its CDI id."""
        self.allocate(name, pool, **how)
        result = self.driver.prepare(name)
        assert not result.error
        return result.devices[0].cdi_device_ids[0]

    def container(self, cdi_id, pod=None, exclusive="4", **options):
        return self.rig.inject(self.rig.container(pod, exclusive, mixed=False, **options), cdi_id)

    def run(self, *arguments, **options):
        return self.rig.runtime.run(self.container(*arguments, **options))
