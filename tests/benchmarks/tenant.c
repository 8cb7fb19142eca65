/* A tenant of a pool on CPU 0: tenant HELPERS POLLER CGROUP_FILE...
 *
 * Each helper is always busy on the pool. POLLER is "none", or a thread on CPU 1 that is "alone" or
 * "locking". A locking one takes a lock in each turn, which one helper holds for a tenth of its work.
 * For each line of input, the program prints the poller's turns and its longest stall in
 * microseconds, both since the line before.
 */
#define _GNU_SOURCE
#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_long turns, longest;

static long microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void pin(int cpu) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    if (sched_setaffinity(0, sizeof cpus, &cpus))
        err(1, "cannot use CPU %d", cpu);
}

static void work(int steps) {
    for (volatile int step = 0; step < steps; step++)
        continue;
}

static void *help(void *locking) {
    pin(0);
    for (;;) {
        work(90000);
        if (locking) {
            pthread_mutex_lock(&lock);
            work(10000);
            pthread_mutex_unlock(&lock);
        }
    }
    return NULL;
}

static void *poll_for_work(void *locking) {
    pin(1);
    for (long last = microseconds(), now;; last = now) {
        work(200);
        if (locking) {
            while (pthread_mutex_trylock(&lock))
                continue;
            pthread_mutex_unlock(&lock);
        }
        if ((now = microseconds()) - last > longest)
            longest = now - last;
        turns++;
    }
    return NULL;
}

int main(int count, char **arguments) {
    for (int n = 3; n < count; n++) {
        FILE *file = fopen(arguments[n], "w");
        if (!file || fprintf(file, "%d", getpid()) < 0 || fclose(file))
            err(1, "cannot join %s", arguments[n]);
    }
    dprintf(STDOUT_FILENO, "\n");
    getchar(); /* the container starts */
    pthread_t thread;
    void *locking = strcmp(arguments[2], "locking") ? NULL : &lock;
    for (int n = 0; n < atoi(arguments[1]); n++)
        pthread_create(&thread, NULL, help, n ? NULL : locking);
    if (strcmp(arguments[2], "none"))
        pthread_create(&thread, NULL, poll_for_work, locking);
    while (getchar() != EOF)
        dprintf(STDOUT_FILENO, "%ld %ld\n", atomic_exchange(&turns, 0), atomic_exchange(&longest, 0));
}
