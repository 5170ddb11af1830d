from redriver.handlers import drain_handler as handler

__all__ = ["handler"]
