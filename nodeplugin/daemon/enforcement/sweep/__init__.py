"""The sweep: a regular pass over the threads of all mixed containers.

`sweep` decides which containers to look at, and `container` takes each through these steps:

    roster    Which threads are there, and what are their masks?
    followers On a borrowed pool, let those masks follow it.
    meter     How busy is each? `pool_meter` adds up what they ran and waited on the pool.
    plan      Which masks are to change? `pins` adds to this. The rules are in `placement/`.
    record    Write the changes down, and only then make them.
    caps      Cap the threads that can use the pool.

`fairness` then compares the containers of each pool, and sets a lower cap for one that crowds it.
On a borrowed pool, `neighbours` tells it whether ordinary pods are waiting.

Between two sweeps, `forks` asks for one more look at a container whose poller has forked.
"""
