"""The scheduler commands. Users' copies of profiles/cluster name this package, so it is not part of `execution`."""
