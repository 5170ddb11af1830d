from redriver.handlers import intake_handler as handler

__all__ = ["handler"]
