"""Recognises Go and Java, which pass their work from thread to thread."""

import signal

JAVA_THREAD = "VM Thread"
# Go's runtime handles every real-time signal, and other programs hardly any.
_GO_SIGNALS = sum(1 << number - 1 for number in range(signal.SIGRTMIN + 1, signal.SIGRTMAX + 1))


def is_go(caught_signals: int) -> bool:
    return caught_signals & _GO_SIGNALS == _GO_SIGNALS
