"""How requests reach a service, through any fault.

`connection` and `response` make one attempt. `replicas` repeats it, at the pace of `backoff`.
`fetcher` asks for a plan's batches, and `prefetch` does that ahead of the trainer.
"""
