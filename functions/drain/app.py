from redriver.startup import starting_up

with starting_up():
    from redriver.handlers import drain_handler as handler

__all__ = ["handler"]
