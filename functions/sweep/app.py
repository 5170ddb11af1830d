from redriver.startup import starting_up

with starting_up():
    from redriver.handlers import sweep_handler as handler

__all__ = ["handler"]
