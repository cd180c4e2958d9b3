"""The image's health check. The metrics port is plain HTTP, whatever guards the gRPC port."""

import os
import sys
from http.client import HTTPConnection

port = int(os.environ["TUBELET_METRICS_LISTEN"].rpartition(":")[2])
connection = HTTPConnection("127.0.0.1", port)
connection.request("GET", "/healthz")
sys.exit(connection.getresponse().status != 200)
