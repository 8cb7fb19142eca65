/* A workload whose threads are described by its arguments, each NAME:CPUS:MODE.
 *
 *   CPUS  a CPU list, "exclusive" ($EXCLUSIVE_CPUS), "shared" ($SHARED_CPUS) or "any" (never pins)
 *   MODE  spin, tick (wakes every millisecond), burst (works 30 ms in every 100), idle,
 *         or fifo (idle under SCHED_FIFO)
 *
 * Spinning and ticking threads print "NAME cpu N" the first time they run on CPU N.
 * SIGUSR1 adds an unpinned idle thread called "late". SIGTERM ends the program.
 */
#define _GNU_SOURCE
#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

enum mode { SPIN, TICK, BURST, IDLE, FIFO };
static const char *const mode_names[] = {"spin", "tick", "burst", "idle", "fifo"};

struct plan {
    const char *name;
    bool pinned;
    cpu_set_t cpus;
    enum mode mode;
};

static const char *variable(const char *name) {
    const char *value = getenv(name);
    if (!value)
        errx(2, "%s is not set", name);
    return value;
}

static void parse_cpus(const char *list, cpu_set_t *cpus) {
    for (const char *next = list;;) {
        char *end;
        long low = strtol(next, &end, 10), high = low;
        if (end != next && *end == '-')
            high = strtol(next = end + 1, &end, 10);
        if (end == next || low < 0 || high < low || high >= CPU_SETSIZE || (*end && *end != ','))
            errx(2, "bad CPU list '%s'", list);
        while (low <= high)
            CPU_SET(low++, cpus);
        if (!*end)
            return;
        next = end + 1;
    }
}

static enum mode parse_mode(const char *name) {
    for (enum mode mode = SPIN; mode <= FIFO; mode++)
        if (!strcmp(name, mode_names[mode]))
            return mode;
    errx(2, "bad mode '%s': use spin, tick, burst, idle or fifo", name);
}

static struct plan *parse_plan(const char *argument) {
    struct plan *plan = calloc(1, sizeof *plan);
    char *rest = strdup(argument);
    if (!plan || !rest)
        err(1, "cannot allocate");
    plan->name = strsep(&rest, ":");
    const char *cpus = strsep(&rest, ":");
    if (!rest)
        errx(2, "bad thread '%s': use NAME:CPUS:MODE", argument);
    plan->mode = parse_mode(rest);
    plan->pinned = strcmp(cpus, "any");
    if (!strcmp(cpus, "exclusive"))
        cpus = variable("EXCLUSIVE_CPUS");
    else if (!strcmp(cpus, "shared"))
        cpus = variable("SHARED_CPUS");
    if (plan->pinned)
        parse_cpus(cpus, &plan->cpus);
    return plan;
}

static long microseconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* The work is counted in CPU time, so a thread that has to share its CPU does no less of it. */
static void burst(void) {
    long next = microseconds(CLOCK_MONOTONIC) + 100000;
    long done = microseconds(CLOCK_THREAD_CPUTIME_ID) + 30000;
    while (microseconds(CLOCK_THREAD_CPUTIME_ID) < done)
        continue;
    long rest = next - microseconds(CLOCK_MONOTONIC);
    if (rest > 0)
        usleep(rest);
}

static void *work(void *argument) {
    const struct plan *plan = argument;
    if (plan->pinned && sched_setaffinity(0, sizeof plan->cpus, &plan->cpus))
        err(1, "cannot pin %s", plan->name);
    struct sched_param lowest = {.sched_priority = 1};
    if (plan->mode == FIFO && sched_setscheduler(0, SCHED_FIFO, &lowest))
        err(1, "cannot make %s real-time (it takes CAP_SYS_NICE)", plan->name);
    /* Named last, so that whoever finds the name also finds the mask and the policy. */
    prctl(PR_SET_NAME, plan->name);

    while (plan->mode == IDLE || plan->mode == FIFO)
        pause();
    cpu_set_t seen;
    CPU_ZERO(&seen);
    for (;;) {
        int cpu = sched_getcpu();
        if (!CPU_ISSET(cpu, &seen)) {
            CPU_SET(cpu, &seen);
            dprintf(STDOUT_FILENO, "%s cpu %d\n", plan->name, cpu);
        }
        if (plan->mode == TICK)
            usleep(1000);
        if (plan->mode == BURST)
            burst();
    }
    return NULL;
}

static void start(const char *argument) {
    pthread_t thread;
    int error = pthread_create(&thread, NULL, work, parse_plan(argument));
    if (error)
        errx(1, "cannot start '%s': %s", argument, strerror(error));
}

int main(int argc, char **argv) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);

    for (int i = 1; i < argc; i++)
        start(argv[i]);
    for (int received; !sigwait(&signals, &received) && received == SIGUSR1;)
        start("late:any:idle");
    return 0;
}
