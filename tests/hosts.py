"""A node as files: the parts of /proc and /etc that `doctor` and the kubelet reader look at."""

from tests.machines import write

KUBELET_HEADER = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"


def saved_ways(text):
    """Return the text as Windows and various editors would save it, by the name of each way."""
    crlf = text.replace("\n", "\r\n")
    return {
        "crlf": crlf.encode(),
        "bom": crlf.encode("utf-8-sig"),
        "utf-16": crlf.encode("utf-16"),
        "utf-16-be": crlf.encode("utf-16-be"),
        "cp1252": f"# r\xe9serv\xe9\n{text}".encode("cp1252"),
        "old mac": text.replace("\n", "\r").encode(),
        "no last newline": text.rstrip().encode(),
        "trailing spaces": text.replace("\n", " \t\n").encode(),
        "no-break spaces": text.replace(": ", ":\N{NO-BREAK SPACE}").encode(),
    }


class Host:
    def __init__(self, directory):
        self.root, self.proc = directory / "root", directory / "proc"
        self.root.mkdir()
        self._pids = iter(range(1, 1000))

    def file(self, path, text):
        return write(self.root / path.lstrip("/"), text)

    def process(self, *argv, cpus="0", cgroup="/system.slice", version="", kernel=False, **status):
        """Add a process to /proc, and return its directory.

        `status` overrides lines of /proc/PID/status.
        """
        pid = next(self._pids)
        directory, name = self.proc / str(pid), argv[0].split()[0].rpartition("/")[2]
        lines = {"Uid": "0\t0\t0\t0", "NSpid": pid, "Cpus_allowed_list": cpus} | status
        write(directory / "status", "\n".join(f"{key}:\t{value}" for key, value in lines.items()))
        write(directory / "comm", name)
        write(directory / "cmdline", "\0".join(argv))
        write(directory / "cgroup", f"0::{cgroup}")
        flags, started = 0x200000 if kernel else 0, 10**12  # it started after any file changed
        write(directory / "stat", f"{pid} ({name}) S 0 0 0 0 0 {flags} {'0 ' * 12}{started}")
        write(directory / "exe", f"#!/bin/sh\necho '{version}'").chmod(0o755)
        write(directory / "ns/mnt", "")
        (directory / "root").symlink_to(self.root)
        (directory / "cwd").symlink_to(self.root)
        return directory

    def interrupt(self, number, name, cpus):
        (self.proc / f"irq/{number}/{name}").mkdir(parents=True)
        return write(self.proc / f"irq/{number}/smp_affinity_list", cpus)
