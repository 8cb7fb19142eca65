"""Makes the kernel agree with the grants: cpusets, quotas, threads' masks, budgets and tuning."""
