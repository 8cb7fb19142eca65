"""This script is PID 1 of the cluster's namespaces.

It sets them up, reaps orphans, and ends with the process that owns the cluster. When it exits, the
kernel kills every process of the cluster.
"""

import os
import signal
import subprocess
import sys

SET_UP = r"""
hostname testbed
mount -t tmpfs -o mode=755 tmpfs /run
mount -t tmpfs -o mode=755 tmpfs /var/log

# An overlay lets us make mount points without leaving them on the host.
mkdir -p /run/testbed/upper /run/testbed/work /run/testbed/sysctl
mount -t overlay -o lowerdir=/var/lib,upperdir=/run/testbed/upper,workdir=/run/testbed/work \
    overlay /var/lib
for name in kubelet cni nodeplugin testbed; do
    mkdir -p /var/lib/$name
    mount -t tmpfs -o mode=755 tmpfs /var/lib/$name
done

# The kubelet sets these sysctls, which no namespace isolates, so plain files take its writes.
for key in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
    kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
    decoy=/run/testbed/sysctl/${key##*/}
    cat /proc/sys/$key >$decoy
    mount --bind $decoy /proc/sys/$key
done
mount --make-rshared /
"""


def main() -> None:
    subprocess.run(["sh", "-ec", SET_UP], stdin=subprocess.DEVNULL, check=True)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    os.write(sys.stdout.fileno(), b"ready\n")
    sys.stdin.read()  # This returns when the owner closes the pipe or dies.


if __name__ == "__main__":
    main()
