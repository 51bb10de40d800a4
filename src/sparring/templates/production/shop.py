"""Stands in for your application: asks the server what to offer, and tells it who bought.

It needs only Python. If the server wants a token for rewards, set SPARRING_REWARDS_TOKEN.
"""

import argparse
import itertools
import json
import os
import random
import sys
import time
from collections import Counter
from urllib.error import HTTPError
from urllib.request import Request, urlopen

GROUP, GROUPS_IN_A_LINE, TRIES = 50, 20, 60


def chances_of_a_sale(visitor, season):
    """With each offer. This is what the line must find out."""
    basket, distance, loyalty = visitor
    if season == "winter":
        return 0.1, 0.8 - 0.7 * distance, 0.1 + 0.7 * basket * distance
    return 0.4 * loyalty, 0.1 + 0.8 * distance, 0.8 - 0.7 * basket


def post(url, body):
    """Waits for a server that is starting or busy. Sending a reward twice does no harm."""
    headers = {"Content-Type": "application/json"}
    if token := os.environ.get("SPARRING_REWARDS_TOKEN"):
        headers["Authorization"] = f"Bearer {token.strip()}"
    for _ in range(TRIES):
        try:
            with urlopen(Request(url, json.dumps(body).encode(), headers), timeout=30) as answer:
                return json.load(answer)
        except HTTPError as error:
            problem = f"{url} answered {error.code}: {error.read().decode()}"
            if error.code < 500:
                break
        except OSError as error:
            problem = f"{url} does not answer: {error}"
        print(problem, file=sys.stderr)
        time.sleep(2)
    sys.exit(problem)


def serve_visitors(url, season):
    """Returns the generation that chose each visitor's offer, and whether the visitor bought."""
    visitors = [[random.random() for _ in range(3)] for _ in range(GROUP)]
    tensor = {"name": "observation", "datatype": "FP32", "shape": [GROUP, 3], "data": visitors}
    answer = post(f"{url}/infer", {"inputs": [tensor]})
    outputs = {each["name"]: each["data"] for each in answer["outputs"]}
    bought = [
        int(random.random() < chances_of_a_sale(visitor, season)[offer])
        for visitor, offer in zip(visitors, outputs["action"], strict=True)
    ]
    rewards = zip(outputs["decision"], bought, strict=True)
    post(f"{url}/rewards", [{"decision": each, "reward": reward} for each, reward in rewards])
    return zip(outputs["generation"], bought, strict=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="as `sparring serve` prints it, with /v2/models/LINE")
    parser.add_argument("--thousands", type=int, help="of visitors; by default they never stop")
    parser.add_argument("--pause", type=float, default=0.25, help=f"seconds after {GROUP} visitors")
    parser.add_argument("--season", choices=["summer", "winter"], default="summer")
    options = parser.parse_args()
    for _ in itertools.islice(itertools.count(), options.thousands):
        visitors, sales = Counter(), Counter()
        for _ in range(GROUPS_IN_A_LINE):
            for generation, bought in serve_visitors(options.url.rstrip("/"), options.season):
                visitors[generation] += 1
                sales[generation] += bought
            time.sleep(options.pause)
        parts = (f"generation {n}: {sales[n] / k:.0%} of {k}" for n, k in sorted(visitors.items()))
        print("bought with", ", ".join(parts), flush=True)


if __name__ == "__main__":
    main()
