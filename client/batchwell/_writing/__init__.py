"""`Client.create` and `Client.add_columns`.

`values` turns Python's values into rows, `sources` reads a user's dataset, and `upload` sends rows
to the service, which keeps them until all are there.
"""
