"""The soak's faults. Each leaves every service running again, though not yet recovered."""

import contextlib
import signal
import time

from testbed import ClusterError, wait_for
from tests import claims, real

STATE_DIR = "/var/lib/nodeplugin"
END_THE_DAEMON = {
    "fault_kill_daemon",
    "fault_restart_daemon",
    "fault_restart_kubelet_without_daemon",
    "fault_hand_over",
}


class Faults:
    def __init__(self, cluster, random, layouts):
        self.cluster, self.node, self.random, self.layouts = cluster, cluster.node, random, layouts
        self.pools = layouts[0]
        self.daemon_was_away = False  # some stated limits apply only if this is true
        self.unguarded_kubelet_restart = False
        self.crashed = set()
        # This maps each line that a new kubelet will log to how often earlier kubelets logged it.
        self._resends = {}

    def every(self, spare_daemon):
        names = {name for name in dir(self) if name.startswith("fault_")}
        names -= END_THE_DAEMON if spare_daemon else set()
        return [getattr(self, name) for name in sorted(names)]

    def start_daemon(self):
        self.node.start_daemon("--config", real.CONFIG, *claims.API_ACCESS)

    def configure(self, pools):
        self.pools = pools
        config = {"pools": [{"name": name, "cpus": str(cpus)} for name, cpus in pools.items()]}
        if not any(pools.values()):
            config = {
                "sharedCpus": "unallocated",
                "splitBy": "none" if "default" in pools else "numa",
            }
        real.write_config(self.node, config | {"onChange": self.random.choice(["keep", "move"])})

    def _linger(self, most=1.0):
        time.sleep(self.random.uniform(0, most))

    def _expect_resends(self):
        log, pods = self.node.log("kubelet"), self.cluster.api.get("/api/v1/pods")["items"]
        mixed = (pod["metadata"] for pod in pods if pod["metadata"]["name"].startswith("mixed"))
        lines = (real.resend_line(each["uid"]) for each in mixed if "deletionTimestamp" not in each)
        self._resends = {line: log.count(line) for line in lines if line in log}

    def _let_kubelet_finish(self):
        """Wait until a new kubelet has resent each cpuset.

        Until then, it needs the daemon or the keeper to be up.
        """

        def resent():
            log, pods = self.node.log("kubelet"), self.cluster.api.text("GET", "/api/v1/pods")
            due = (line for line, count in self._resends.items() if log.count(line) == count)
            return not any(line.split('"')[-2] in pods for line in due)

        # The kubelet resends nothing for a container that is not running.
        with contextlib.suppress(ClusterError):
            wait_for(resent, "the kubelet's updates", 15)
        self._resends = {}

    def _lose_runtime(self):
        """Prepare for a fault of the runtime, which cuts off the daemon and the keeper alike."""
        self._let_kubelet_finish()
        self.daemon_was_away = True

    @contextlib.contextmanager
    def _without_daemon(self, sig=signal.SIGKILL):
        self.daemon_was_away = True
        self.node.stop_daemon(sig)
        yield
        self.start_daemon()

    def _kill(self, service):
        self.node.signal_service(service, signal.SIGKILL)
        self._linger()
        self.node.restart(service)

    def _freeze(self, service):
        self.node.signal_service(service, signal.SIGSTOP)
        self._linger(3)
        self.node.signal_service(service, signal.SIGCONT)

    def _wait_for_daemon(self):
        """Wait for the daemon before a kubelet restart, and note which cpusets will be resent.

        A kubelet that restarts while the daemon is still starting would meet one more stated limit.
        """
        real.wait_ready(self.cluster)
        self._expect_resends()

    def fault_kill_daemon(self):
        with self._without_daemon():
            self._linger(2)

    def fault_restart_daemon(self):
        with self._without_daemon(signal.SIGTERM):
            pass

    def fault_hand_over(self):
        """Replace the daemon with a second one that is standing by, as a rollout does."""
        real.wait_ready(self.cluster)
        self.daemon_was_away = True  # tickets still have a gap during a handover
        real.hand_over(
            self.cluster, claims.API_ACCESS, self.random.choice([signal.SIGTERM, signal.SIGKILL])
        )

    def fault_kill_keeper(self):
        real.wait_ready(self.cluster)
        self.node.end("keeper", signal.SIGKILL)
        self._linger()
        real.start_keeper(self.node)

    def fault_freeze_api_server(self):
        server = self.cluster.run(["pgrep", "-x", "kube-apiserver"]).stdout.strip()
        self.cluster.run(["kill", "-STOP", server])
        self._linger(12)  # a request gives up after 10 s
        self.cluster.run(["kill", "-CONT", server])

    def fault_freeze_daemon(self):
        self.daemon_was_away = True
        self.node.signal_daemon(signal.SIGSTOP)
        self._linger(4)  # the runtime gives up on the daemon after 2 s
        self.node.signal_daemon(signal.SIGCONT)

    def fault_kill_kubelet(self):
        self._wait_for_daemon()
        self._kill("kubelet")

    def fault_restart_kubelet(self):
        self._wait_for_daemon()
        self.node.restart("kubelet")

    def fault_freeze_kubelet(self):
        self._freeze("kubelet")

    def fault_restart_kubelet_without_daemon(self):
        self.unguarded_kubelet_restart = True
        with self._without_daemon():
            self._expect_resends()
            self.node.restart("kubelet")
            self._linger(2)

    def fault_kill_runtime(self):
        self._lose_runtime()
        self._kill(self.node.runtime.name)

    def fault_restart_runtime(self):
        self._lose_runtime()
        self.node.restart(self.node.runtime.name)

    def fault_freeze_runtime(self):
        self._freeze(self.node.runtime.name)

    def fault_change_config(self):
        self.configure(self.random.choice(self.layouts))

    def fault_break_config(self):
        self.node.write(real.CONFIG, "pools: [{name: half")
        self._linger(2.5)

    def fault_drain(self):
        real.control(self.node, "drain", pool=self.random.choice(list(self.pools)), grace=0.1)

    def fault_fill_state_disk(self):
        self.node.run("sh", "-c", f"cat /dev/zero >{STATE_DIR}/ballast", check=False)
        real.control(self.node, "cordon", pool=self.random.choice(list(self.pools)))

    def fault_crash_container(self):
        """Kill a container.

        No pod is hit twice, as the kubelet's back-off would only waste time.
        """
        if names := sorted(set(self.cluster.pod_names()) - self.crashed):
            name = self.random.choice(names)
            with contextlib.suppress(ClusterError):  # the container is not running just now
                self.node.sh(f"kill -9 {self.node.container_pid(name)}")
                self.crashed.add(name)
