"""Holds records in memory, so a kill loses them, until it logs and acknowledges a batch."""

import json
import os
import sys
import time

log_path, batch_size, delay_seconds = sys.argv[1], int(sys.argv[2]), float(sys.argv[3])
log = os.open(log_path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
print(os.getpid(), flush=True)
batch: list[str] = []
for line in sys.stdin:
    record = json.loads(line)
    batch.append(f"\n{record['key']} {record['value']};")
    if record["flush"] or len(batch) == batch_size:
        time.sleep(delay_seconds)
        os.write(log, "".join(batch).encode())
        batch.clear()
        print(record["ack"], flush=True)
