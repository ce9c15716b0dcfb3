"""Scale-out: workers count a topic's partitions, and one decider merges what they have counted.

1. Every `--mark-every` the decider sends a mark: an offset in each partition, with each run's
   contract and shares. Workers say when the run's next events happened, so that the marks fall
   where one process would look.
2. A shard is one run in one partition. Its worker counts it up to the mark, and answers with a
   summary, whose size does not grow with the users. With a window, a look takes two marks.
3. When every shard has answered, the decider adds the summaries and looks.

Kafka's consumer group says who holds each partition. The holder writes its checkpoints to the same
partition of the state topic, in a transaction. The next holder takes over that partition's
transactional id, which fences the last one, and restores. Membership and writing always use
kafka-python, whichever client reads.

Each summary has its shard's 1,024 least user hashes. A hash in two summaries shows that the topic
is not keyed by user, and workers then send each event to its user's shard through the shuffle
topic. An event keeps its own offset, so a shard drops what it has had and is sent what it lacks.

Two things are only approximated. Where events are out of order just as a late canary comes, the
decider may put its start a few events from where one process would, so the journal has what it
found. It also outvotes the wrong clocks that a shard with few events let pass, but a few of their
events may count as warm or as recent.

A few things depend on all users and yet are needed to summarise any: the level of history, which
events are eligible, whether values go missing, the bins near a quantile, when a late canary came,
and which windows are closed. These are the `Parameters`. The decider works them out from each sum,
and looks only if the shards had used the same. Otherwise it asks again.

In `cluster/`, `rounds.py` drives shards that each read a partition. `routed.py` drives those that
get their events from the routers of `router.py`, through `shuffle.py`. Between two runs,
`scouting.py` has the routers send the decider what the service's scout needs to see.
"""
