from redriver.handlers import worker_handler as handler

__all__ = ["handler"]
