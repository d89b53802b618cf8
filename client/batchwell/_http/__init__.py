"""How requests reach a service, through any fault.

`connection` makes one attempt, by httpx or `direct`. `replicas` repeats it, paced by `backoff`.
`fetcher` asks for a plan's batches, and `prefetch` does that ahead of the trainer.
"""
