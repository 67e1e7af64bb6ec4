"""The state slots of recurrent layers on a torch device, and the order in which a step uses them."""
