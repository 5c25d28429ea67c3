"""Synthetic benchmark inputs, cached on disk: `workloads.py NAME...` prints where each one is.

The rating matrices have the shapes and densities of the GUM paper's data sets. The factors are
trained on interactions, because clustered random vectors flatter every pruning method.
Needs numpy and scipy; the factors also need implicit and scikit-learn, and `tokens384` huggingface_hub and safetensors.
"""

import os
import sys
from pathlib import Path

import numpy as np
from scipy import sparse

CACHE = Path(os.environ.get("GUM_WORKLOADS", Path.home() / ".cache" / "gum-workloads"))
DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

# name: users, items, mean draws per user, binary
RATINGS = {
    "netflix-200": (480_189, 200, 100, False),  # 25% dense
    "movielens-1b-200": (2_210_078, 200, 4.75, True),  # 2% dense
    "netflix": (480_189, 17_770, 249, False),  # 109M ratings
}
FACTORS = [f"{source}-{model}" for source in ("shop", "gowalla") for model in ("nmf10", "als32", "als64", "bpr64")]
FACTORS += ["amazon-als64", "amazon-bpr64", "amazon-unit128"]
TOKEN_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
ADJACENCY = {"gowalla": "gowalla", "amazon": "amazon-book"}  # name: folder


def ratings(name: str) -> sparse.csr_array:
    """A float32 users x items matrix: one of RATINGS, or the interactions "shop", "gowalla" or "amazon"."""
    path = CACHE / f"{name}.npz"
    if not path.exists():
        if name in ADJACENCY:
            matrix = adjacency("\n".join(path.read_text() for path in sorted(DATA.glob(f"{ADJACENCY[name]}/*.txt"))))
        else:
            matrix = _shop() if name == "shop" else _tastes(*RATINGS[name])
        sparse.save_npz(_scratch(path), matrix, compressed=False)
        _scratch(path).replace(path)
    return sparse.csr_array(sparse.load_npz(path))


def factors(name: str) -> tuple[np.ndarray, np.ndarray]:
    """Float32 user and item factors for "tokens384", or for SOURCE-MODEL, trained on `ratings(SOURCE)`."""
    path = CACHE / f"{name}.npz"
    if not path.exists():
        source, _, model = name.partition("-")
        users, items = train(sparse.csr_matrix(ratings(source)), model) if model else _tokens()
        np.savez(_scratch(path), user_factors=np.ascontiguousarray(users), item_factors=np.ascontiguousarray(items))
        _scratch(path).replace(path)
    with np.load(path) as saved:
        return saved["user_factors"], saved["item_factors"]


def split(name: str) -> tuple[sparse.csr_array, sparse.csr_array]:
    """The published training and test parts of "gowalla" or "amazon-beauty", in one shape."""
    texts = {path.stem: path.read_text() for path in sorted(DATA.glob(f"{name}/*.txt"))}
    test = adjacency(texts.pop("test"))
    train = adjacency("\n".join(texts.values()))
    shape = tuple(map(max, train.shape, test.shape))
    for part in (train, test):
        part.resize(shape)
    return train, test


def _scratch(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_suffix(".part.npz")


def _counts(users: np.ndarray, items: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    cells = (users.astype(np.int32), items.astype(np.int32))
    return sparse.csr_array((np.ones(len(users), np.float32), cells), shape=shape)


def _tastes(n_users: int, n_items: int, draws: float, binary: bool, n_tastes: int = 12) -> sparse.csr_array:
    """Users mix a few tastes, each a skewed distribution over items; activity is log-normal."""
    rng = np.random.default_rng(0)
    popularity = rng.permutation((np.arange(n_items) + max(10, n_items / 100)) ** -0.9)
    tastes = np.cumsum(rng.gamma(0.35, 1, (n_tastes, n_items)) * popularity, axis=1)
    tastes /= tastes[:, -1:]
    quality = rng.normal(3.6, 0.35, n_items)
    blocks = []
    for start in range(0, n_users, 50_000):
        size = min(50_000, n_users - start)
        activity = np.clip(rng.lognormal(np.log(draws) - 0.5, 1, size), 1, 3 * n_items).astype(int)
        per_taste = rng.multinomial(activity, rng.dirichlet(np.full(n_tastes, 0.3), size)).T
        users = [np.repeat(np.arange(size), count) for count in per_taste]
        items = [np.searchsorted(taste, rng.random(len(drawn))) for taste, drawn in zip(tastes, users, strict=True)]
        block = _counts(np.concatenate(users), np.concatenate(items), (size, n_items))
        if binary:
            block.data[:] = 1
        else:
            liking = quality[block.indices] + 0.3 * np.log(block.data) + rng.normal(0, 1, block.nnz)
            block.data[:] = np.clip(np.rint(liking), 1, 5)
        blocks.append(block)
    return sparse.vstack(blocks, format="csr")


def _shop(n_users: int = 200_000, n_items: int = 100_000, n_aisles: int = 25, per_aisle: int = 20) -> sparse.csr_array:
    """Items sit on three shelves and users browse six; a fifth of draws roam the aisle, a tenth the shop."""
    rng = np.random.default_rng(0)
    n_shelves = n_aisles * per_aisle

    def skewed(n: int, size: int | tuple[int, int]) -> np.ndarray:
        weights = np.arange(1, n + 1) ** -0.7
        return rng.choice(n, size, p=weights / weights.sum())

    def shelves(n: int, each: int, loyalty: float) -> np.ndarray:
        at_home = rng.random((n, each)) < loyalty
        aisle = np.where(at_home, skewed(n_aisles, n)[:, None], skewed(n_aisles, (n, each)))
        return aisle * per_aisle + skewed(per_aisle, (n, each))

    popularity = (rng.permutation(n_items) + 30.0) ** -0.95
    item_shelves = shelves(n_items, 3, 0.7).ravel()
    weights = (rng.dirichlet([1, 0.5, 0.3], n_items) * popularity[:, None]).ravel()
    order = np.argsort(item_shelves, kind="stable")
    cumulative = np.r_[0, np.cumsum(weights[order])]
    edges = cumulative[np.searchsorted(item_shelves[order], np.arange(n_shelves + 1))]

    user_shelves = shelves(n_users, 6, 0.5)
    habits = rng.dirichlet([0.6] * 6, n_users).cumsum(axis=1)
    users = np.repeat(np.arange(n_users), np.clip(rng.lognormal(3.2, 1, n_users), 5, 2000).astype(int))
    shelf = user_shelves[users, (rng.random(len(users))[:, None] > habits[users, :5]).sum(axis=1)]
    roam, aisle_start = rng.random(len(users)), shelf // per_aisle * per_aisle
    low = edges[np.select([roam < 0.1, roam < 0.3], [0, aisle_start], shelf)]
    high = edges[np.select([roam < 0.1, roam < 0.3], [n_shelves, aisle_start + per_aisle], shelf + 1)]
    spot = np.searchsorted(cumulative, low + rng.random(len(users)) * (high - low)) - 1
    matrix = _counts(users, order[np.clip(spot, 0, len(order) - 1)] // 3, (n_users, n_items))
    matrix.data[:] = 1
    return matrix


def _tokens() -> tuple[np.ndarray, np.ndarray]:
    """A public language model's token vectors, centred and of length 1. 100,000 stand for users, the rest for items."""
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    with safe_open(hf_hub_download(TOKEN_MODEL, "model.safetensors"), "np") as weights:
        names = weights.keys()
        vectors = weights.get_tensor(next(name for name in names if "word_embeddings" in name))
    vectors = _of_length_one(vectors - vectors.mean(axis=0))
    order = np.random.default_rng(0).permutation(len(vectors))
    return vectors[order[:100_000]], vectors[order[100_000:]]


def clustered(n_users: int, n_items: int, rank: int = 64) -> tuple[np.ndarray, np.ndarray]:
    """Vectors of length 1 around 2,000 topics of unequal size, which in turn lie around 40 themes."""
    rng = np.random.default_rng(0)
    topics = rng.standard_normal((40, rank))[rng.integers(40, size=2000)] + rng.standard_normal((2000, rank))
    topics, sizes = topics.astype(np.float32), rng.dirichlet(np.ones(2000))

    def around_topics(count: int) -> np.ndarray:
        vectors = rng.standard_normal((count, rank), np.float32)
        return _of_length_one(1.5 * vectors + topics[rng.choice(2000, count, p=sizes)])

    return around_topics(n_users), around_topics(n_items)


def _of_length_one(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def adjacency(text: str) -> sparse.csr_array:
    """Lines of `user item item ...`, all of them positions."""
    lines = [line.split() for line in text.splitlines()]
    users, items = np.array([(line[0], item) for line in lines for item in line[1:]], dtype=int).T
    return _counts(users, items, (users.max() + 1, items.max() + 1))


def train(matrix: sparse.csr_matrix, model: str) -> tuple[np.ndarray, np.ndarray]:
    from implicit.cpu.als import AlternatingLeastSquares
    from implicit.cpu.bpr import BayesianPersonalizedRanking
    from sklearn.decomposition import NMF
    from sklearn.preprocessing import normalize
    from sklearn.utils.extmath import randomized_svd
    from threadpoolctl import threadpool_limits

    if model == "unit128":  # stands in for a two-tower model: every vector has length 1, so lengths prune nothing
        per_user, per_item = (np.maximum(np.asarray(matrix.sum(axis)).ravel(), 1) for axis in (1, 0))
        damped = sparse.diags(per_user**-0.5) @ matrix @ sparse.diags(per_item**-0.25)
        left, values, right = randomized_svd(damped.astype(np.float32), 128, n_iter=3, random_state=0)
        return normalize(left * values**0.5), normalize(right.T * values**0.5)
    if model == "nmf10":
        nmf = NMF(10, init="nndsvda", max_iter=40, random_state=0)
        return nmf.fit_transform(matrix), nmf.components_.T
    with threadpool_limits(1, "blas"):
        if model == "bpr64":  # 63 factors and a bias column
            trainer = BayesianPersonalizedRanking(63, learning_rate=0.05, iterations=15, random_state=0, num_threads=1)
        else:  # more confidence flattens the item norms, which makes als64 the harder case
            rank, confidence = {"als32": (32, 5), "als64": (64, 40)}[model]
            trainer = AlternatingLeastSquares(rank, regularization=0.05, alpha=confidence, iterations=8, random_state=0)
        trainer.fit(matrix, show_progress=False)
    return trainer.user_factors, trainer.item_factors


if __name__ == "__main__":
    for wanted in sys.argv[1:] or [*RATINGS, *FACTORS]:
        (factors if wanted in [*FACTORS, "tokens384"] else ratings)(wanted)
        print(CACHE / f"{wanted}.npz")
