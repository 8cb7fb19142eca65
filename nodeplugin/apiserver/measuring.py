"""Orders to measure a node, and their answers, as its SharedCpuNode holds them."""

from nodeplugin.apiserver.objects import Object

# The shortest and the longest time for which each command watches, in seconds.
SECONDS = {"top": (0.1, 60), "threads": (1, 60), "advise": (1, 3600)}
MAX_REPORT_BYTES = 256 * 1024


class Order(Object, frozen=True):
    command: str
    seconds: float
    daemon: str = ""  # only the daemon with this `Measuring.daemon` carries it out
    pod: str = ""  # NAMESPACE/POD


class Cut(Object, frozen=True):
    list: str = ""
    entries: int = 0


class Answer(Object, frozen=True):
    id: str = ""
    state: str = ""  # running, done, failed or expired
    report: str = ""  # JSON, kept as text so that no schema and no daemon need know its keys
    cut: tuple[Cut, ...] = ()
    error: str = ""


class Measuring(Object, frozen=True):
    daemon: str = ""  # differs at each start; empty from an older daemon, or under an older CRD
    answers: tuple[Answer, ...] = ()
