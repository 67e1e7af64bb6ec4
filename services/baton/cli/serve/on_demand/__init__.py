"""Loading models as requests ask for them, and unloading them when they idle or another needs the memory."""
