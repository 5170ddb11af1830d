from redriver.handlers import sweep_handler as handler

__all__ = ["handler"]
