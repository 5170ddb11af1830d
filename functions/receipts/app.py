from redriver.handlers import receipts_handler as handler

__all__ = ["handler"]
