"""The bucket, at the level of the boto3 client."""

import io
from itertools import takewhile

from sortedcontainers import SortedDict

from tests.simulation.network import client_error


class FakeS3:
    def __init__(self, on_put=lambda key, data: None):
        self._on_put = on_put
        self.objects = SortedDict()

    def put_object(self, **request):
        if request.get("IfNoneMatch") and request["Key"] in self.objects:
            raise client_error("PreconditionFailed")
        self.objects[request["Key"]] = request["Body"]
        self._on_put(request["Key"], request["Body"])
        return {}

    def get_object(self, **request):
        if request["Key"] not in self.objects:
            raise client_error("NoSuchKey")
        return {"Body": io.BytesIO(self.objects[request["Key"]])}

    def copy_object(self, **request):
        """Every bucket's name stands for this one."""
        self.objects[request["Key"]] = self.get_object(**request["CopySource"])["Body"].read()
        return {}

    def delete_object(self, **request):
        self.objects.pop(request["Key"], None)
        return {}

    def list_objects_v2(self, **request):
        return {"Contents": [{"Key": key} for key in self.keys(request["Prefix"], request["StartAfter"])]}

    def keys(self, prefix, after=""):
        later = self.objects.irange(max(prefix, f"{after}\0"))
        return list(takewhile(lambda key: key.startswith(prefix), later))
