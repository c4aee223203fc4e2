import json
import sys

from dbt_dex.worker.server import Server

Server(sys.argv[1], int(sys.argv[2])).serve(json.loads(sys.argv[3]))
