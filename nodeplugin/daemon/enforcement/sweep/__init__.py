"""The sweep: a regular pass over the threads of all mixed containers.

`sweep` decides which containers to look at, and `container` takes each through these steps:

    roster    Which threads are there, and what are their masks?
    meter     How busy is each?
    plan      Which masks are to change? `pins` adds to this. The rules are in `placement/`.
    record    Write the changes down, and only then make them.
    budgets   Cap the threads that can use the pool.
"""
