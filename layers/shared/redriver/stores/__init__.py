"""Adapters for DynamoDB, S3 and SNS. Native errors stop here."""
