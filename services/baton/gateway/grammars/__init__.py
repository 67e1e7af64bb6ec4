"""From a request's constraint and tools to an llguidance grammar that removes only invalid output.

`client` runs in the gateway. The other modules run in the short-lived process of `worker`, and import
little, so that it starts quickly.
"""
