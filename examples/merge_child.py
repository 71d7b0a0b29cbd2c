"""A child for `cutover merge` that appends each record's key and value to a file.

cutover merge plan.toml --group billing -- python3 merge_child.py records.txt
"""

import json
import os
import sys

BATCH_SIZE = 500


def main(output_path: str) -> None:
    with open(output_path, "a", encoding="utf-8") as output:
        for count, line in enumerate(sys.stdin.buffer, start=1):
            record = json.loads(line)
            print(record.get("key"), record.get("value"), file=output)

            # After `flush`, no further record may arrive until this one is acknowledged.
            if record["flush"] or count % BATCH_SIZE == 0:
                # Make the results durable first: the acknowledgement commits every record so far.
                output.flush()
                os.fsync(output.fileno())
                print(record["ack"], flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
