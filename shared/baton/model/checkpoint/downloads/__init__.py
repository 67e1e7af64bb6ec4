"""Which files of a hub model Baton needs, how they come, and which of them it fetched itself."""
