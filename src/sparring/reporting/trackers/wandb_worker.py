"""The process that talks to wandb.

It reads JSON Lines: the run's settings, then rows, then the step's exit code.
"""

import json
import signal
import sys


def main() -> None:
    import wandb

    arguments = json.loads(sys.stdin.readline())
    seconds = arguments.pop("timeout_seconds")
    settings = wandb.Settings(
        console="off",
        silent=True,
        disable_git=True,
        save_code=False,
        # These would describe this helper process, and may ask a cloud's metadata server.
        x_disable_meta=True,
        x_disable_stats=True,
        x_disable_machine_info=True,
    )
    run = wandb.init(**arguments, resume="allow", settings=settings)
    # wandb drops a row whose own step is lower than the last. A resumed step repeats updates, so
    # wandb's step only counts rows, and charts are drawn against ours.
    run.define_metric("update")
    run.define_metric("*", step_metric="update")
    exit_code = 1
    for line in sys.stdin:
        message = json.loads(line)
        if isinstance(message, dict):
            run.log(message)
        else:
            exit_code = message
    # If the step was killed, nobody else is left to end this process.
    signal.alarm(int(seconds) + 5)
    run.finish(exit_code)


if __name__ == "__main__":
    try:
        main()
    except Exception as error:  # noqa: BLE001 (the step shows the last line as its warning)
        sys.exit(f"{type(error).__name__}: {' '.join(str(error).split())}")
