/* Stand-in: a kernel build generates this for a target that has no byte swaps of its own. */
