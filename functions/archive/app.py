from redriver.handlers import archive_handler as handler

__all__ = ["handler"]
