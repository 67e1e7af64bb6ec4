"""From a client's image to the tiles that a tower encodes.

An image is first measured, from its header, which gives its tokens. Only then is it decoded and scaled.
Both happen in the process of `program`, and the gateway itself never imports Pillow.
"""
