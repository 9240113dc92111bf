"""`RingLoader`: workers write batches into a ring of shared memory, and only slot numbers come back.

The technique comes from the htc framework of the German Cancer Research Center (DKFZ), https://github.com/IMSY-DKFZ/htc.

    loader     the public class: epochs, order and seeds
    pool       the worker processes, seen from the parent
    worker     the loop inside a worker
    layout     the shape of a sample, and where its fields lie in a slot
    samples    reading samples into the rows of a batch
    memory     the nameless shared file
    slots      who may use a slot, and when it is free again
    forks      slots that a forked process may still be reading
"""
