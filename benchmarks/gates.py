"""How often the default gates promote simulated challengers: python -m benchmarks.gates"""

from tests.support.referees import EloReferee, NoisyReferee, promotion_rate

TRIALS = 5_000
SMALL = {"gate": {"pairs": 32, "batch": 8}}
CASES = [
    ("equal players", EloReferee(), 0, 0, {}),
    ("equal players, lopsided openings", EloReferee(lopsided=800), 0, 0, {}),
    *((f"{elo:+} Elo", EloReferee(), elo, 0, {}) for elo in (-50, 50, 100, 200)),
    *(
        (f"{elo:+} Elo, 32 pairs in batches of 8", EloReferee(), elo, 0, SMALL)
        for elo in (0, 100, 200)
    ),
    ("equal agents, normal returns", NoisyReferee(), 0, 0, {}),
    ("equal agents, heavy-tailed returns", NoisyReferee("heavy-tailed"), 0, 0, {}),
    ("equal agents, 2% success", NoisyReferee("success"), 0.02, 0.02, {}),
    ("success 60% against 50%", NoisyReferee("success"), 0.6, 0.5, {}),
    ("success 70% against 50%", NoisyReferee("success"), 0.7, 0.5, {}),
]


def main() -> None:
    print("| Challenger | Promoted | Mean games or episodes |\n| --- | --- | --- |")
    for name, referee, ours, theirs, settings in CASES:
        promoted, games = promotion_rate(referee, ours, theirs, TRIALS, **settings)
        print(f"| {name} | {promoted:.1%} | {games:.0f} |", flush=True)


if __name__ == "__main__":
    main()
