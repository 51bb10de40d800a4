"""A GTP engine that passes, except that its second `genmove` goes as its argument says.

Run as a script, with the standard library alone, so that it starts at once.
"""

import os
import subprocess
import sys
import time


def second_move(behaviour, last_seen):
    if behaviour == "crash":
        sys.exit("out of memory")
    if behaviour == "hang":
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        print(f"pids {os.getpid()} {child.pid}", file=sys.stderr, flush=True)
        time.sleep(600)
    if behaviour == "chatty":
        sys.stderr.write("thinking\n" * 100_000)
    if behaviour == "flood":
        while True:
            sys.stdout.write("=" * 65536)
    return {
        "garbage": "Segmentation fault",
        "refuse": "? not today",
        "illegal": f"= {last_seen}",
        "off-board": "= Z99",
        "resign": "= Resign",
    }.get(behaviour, "= PASS")


def main(behaviour):
    asked, last_seen = 0, None
    for line in sys.stdin:
        command, *words = line.split()
        answer = "="
        if command == "clear_board":
            asked = 0
        elif command == "play" and words[1] != "pass":
            last_seen = words[1]
        elif command == "genmove":
            asked += 1
            answer = second_move(behaviour, last_seen) if asked == 2 else "= pass"
        elif command == "final_score":
            answer = "= W+99.5" if behaviour == "miscount" else "? cannot score"
        print(answer, end="\r\n\r\n", flush=True)
        if command == "quit":
            return


if __name__ == "__main__":
    main(sys.argv[1])
