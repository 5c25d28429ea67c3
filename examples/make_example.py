"""Write ratings.csv and titles.csv: invented films in four genres, rated by users who each favour one genre."""

from pathlib import Path

import numpy as np
import pandas as pd

FILMS = {
    "Space": [
        "Orbit of Glass", "The Last Moon Ferry", "Signal from Vesta", "Starfall Station", "Nine Light Years Home",
        "The Comet Miners", "Red Planet Post Office", "Airlock Seven", "A Galaxy Too Quiet", "Rocket to Nowhere",
    ],
    "Romance": [
        "Love Letters to Lisbon", "A Kiss at Platform Two", "The Wedding Florist", "Two Hearts, One Bicycle",
        "Sweethearts in September", "The Almost Honeymoon", "Roses for the Baker", "Marry Me on Monday",
        "Our Second First Date", "The Valentine Mix-Up",
    ],
    "Crime": [
        "Murder at Pier Nineteen", "The Velvet Alibi", "Inspector Quill's Last Case", "The Tuesday Heist",
        "A Witness in the Fog", "Cold Case, Warm Gun", "The Forger's Confession", "Ransom by Moonlight",
        "Three Suspects and a Clock", "The Crooked Jury",
    ],
    "Family": [
        "Pip the Brave Penguin", "The Dragon Who Hiccuped", "Bunny's Big Balloon", "Otters on Ice",
        "The Marshmallow Pirates", "Grandpa's Robot Puppy", "Tilly and the Tiny Giant", "The Hamster Olympics",
        "A Llama Goes to School", "Captain Duckling",
    ],
}  # fmt: skip
TASTE_SHARES = [0.35, 0.3, 0.2, 0.15]
N_USERS = 600


def main() -> None:
    rng, folder = np.random.default_rng(0), Path(__file__).parent
    titles = pd.DataFrame(
        [(title, genre) for genre, films in FILMS.items() for title in films], columns=["title", "genre"]
    )
    titles.insert(0, "item", [f"f{number:02}" for number in range(1, len(titles) + 1)])
    genres, fame = np.repeat(np.arange(len(FILMS)), 10), np.tile(np.linspace(1, 0.25, 10), len(FILMS))
    favoured = rng.choice(len(FILMS), N_USERS, p=TASTE_SHARES)[:, None] == genres
    users, items = np.nonzero(rng.random(favoured.shape) < fame * np.where(favoured, 0.8, 0.12))
    stars = np.clip(np.rint(rng.normal(np.where(favoured[users, items], 4.4, 2.4), 0.8)), 1, 5).astype(int)
    dates = np.datetime64("2026-01-01") + rng.integers(0, 181, len(users))
    names = [f"u{user + 1:03}" for user in users]
    ratings = pd.DataFrame({"user": names, "item": titles["item"].to_numpy()[items], "rating": stars, "date": dates})
    ratings.sort_values(["date", "user", "item"]).to_csv(folder / "ratings.csv", index=False)
    titles.to_csv(folder / "titles.csv", index=False)


if __name__ == "__main__":
    main()
