"""Generated traffic, for demonstrations and for tests of long drift."""

import numpy as np
import pandas as pd

from .._utils.labels import BENIGN
from ..io import Flows

# A flow's latent features are log-normal. `_SERVICES` has their medians.
_LATENT_FEATURES = ["seconds", "sent", "received", "sent_size", "received_size", "recent", "hosts"]
_LOG_STD = np.array([0.7, 0.45, 0.45, 0.3, 0.3, 0.45, 0.4])  # std of each feature's logarithm
_SERVICES = {  # protocol, port, fraction of benign traffic, feature medians
    "https": ("tcp", 443, 0.38, [4, 14, 22, 180, 800, 8, 4]),
    "dns": ("udp", 53, 0.22, [0.03, 1.5, 1.5, 70, 150, 14, 2]),
    "http": ("tcp", 80, 0.16, [1, 8, 10, 130, 650, 6, 3]),
    "smb": ("tcp", 445, 0.10, [12, 40, 45, 260, 400, 4, 2]),
    "ssh": ("tcp", 22, 0.07, [60, 60, 55, 100, 170, 3, 2]),
    "smtp": ("tcp", 25, 0.07, [2, 18, 14, 520, 80, 3, 2]),
}
# An attack uses a benign service, and multiplies its feature medians by these factors.
_ATTACKS: dict[str, tuple[str, dict[str, float]]] = {
    "port-scan": ("http", {"seconds": 0.1, "sent": 0.3, "received": 0.2, "hosts": 6}),
    "password-guessing": ("ssh", {"seconds": 0.2, "sent": 0.4, "received": 0.4, "recent": 5}),
    "dns-tunnel": ("dns", {"sent": 3, "sent_size": 3, "received_size": 2}),
    "beacon": ("https", {"seconds": 5, "received": 0.3, "received_size": 0.35, "hosts": 0.4}),
    "spam": ("smtp", {"sent_size": 0.4, "recent": 3, "hosts": 4}),
    "slow-flood": ("http", {"seconds": 15, "sent_size": 0.45, "recent": 3.5}),
    "exfiltration": ("https", {"sent": 4.5, "sent_size": 3, "recent": 0.4}),
    "lateral-movement": ("smb", {"received": 0.35, "sent_size": 2.2, "hosts": 4}),
}
_FLAG_RATES = {"syn": 0.97, "fin": 0.8, "rst": 0.1}  # probability per TCP flow


def make_flow_stream(
    n_rows: int = 20_000,
    *,
    n_families: int = 8,
    attack_share: float = 0.1,
    drift: float = 1.0,
    random_state: int | np.random.Generator | None = None,
) -> Flows:
    """Generate synthetic flows: benign traffic that drifts, and intermittent attacks.

    Benign traffic mixes six services, whose frequencies and typical sizes drift continuously. Each
    attack family uses one service and differs from it in a few features, so no single column
    separates it. Families of very unequal size appear in sequence, and every second one recurs
    later with a tenth of its rows. The stream starts with only benign traffic. Results on it do
    not predict results on real traffic.

    Parameters
    ----------
    n_rows : int, default=20000
        The number of flows.
    n_families : int, default=8
        The number of attack families. Beyond eight, they are variants of the first ones.
    attack_share : float, default=0.1
        The fraction of the flows that are attacks, at most 0.5.
    drift : float, default=1.0
        The amplitude of benign drift, in standard deviations of each feature. 0 disables it.
    random_state : int or Generator, default=None
        Seeds the stream.

    Returns
    -------
    Flows
        Raw columns in `X` (two of them text), addresses in `ids`, and increasing times.

    Examples
    --------
    >>> flows = make_flow_stream(2000, random_state=0)
    >>> flows
    <Flows: 2,000 rows (1,800 benign, 200 attack, 0 unlabelled), 12 features>
    >>> flows.X.columns[:4].tolist()
    ['protocol', 'service', 'duration', 'src_packets']
    """
    if n_rows < 1 or n_families < 1 or not 0 <= attack_share <= 0.5 or not drift >= 0:
        raise ValueError(
            "Use n_rows >= 1, n_families >= 1, 0 <= attack_share <= 0.5 and drift >= 0. "
            f"Got {n_rows=}, {n_families=}, {attack_share=} and {drift=}."
        )
    rng = np.random.default_rng(random_state)
    names, attack_service, attack_shift = _make_attack_families(n_families, rng)
    family = _schedule_attacks(n_rows, n_families, attack_share, rng)
    is_attack = family >= 0

    protocol, port, service_fractions, medians = map(
        np.array, zip(*_SERVICES.values(), strict=True)
    )
    progress = np.linspace(0, 1, n_rows)[:, None]
    phase, frequency = rng.random((2, len(_SERVICES), len(_LATENT_FEATURES) + 1))
    service_drift = _compute_sinusoid(progress, phase[:, 0], frequency[:, 0])
    service_logits = np.log(service_fractions) + 0.5 * drift * service_drift
    service = np.argmax(service_logits + rng.gumbel(size=service_logits.shape), axis=1)
    service[is_attack] = attack_service[family[is_attack]]

    feature_drift = _compute_sinusoid(progress, phase[service, 1:], frequency[service, 1:])
    offset = drift * _LOG_STD * feature_drift
    offset[is_attack] = attack_shift[family[is_attack]]
    noise = _LOG_STD * rng.standard_normal(offset.shape)
    noise[:, :3] += rng.normal(0, 0.4, (n_rows, 1))  # long flows also have more packets
    features = dict(
        zip(_LATENT_FEATURES, (medians[service] * np.exp(offset + noise)).T, strict=True)
    )

    sent, received = np.ceil(features["sent"]), np.ceil(features["received"])
    is_tcp = (protocol == "tcp")[service]
    X = pd.DataFrame(
        {
            "protocol": pd.Categorical.from_codes(np.where(is_tcp, 0, 1), ["tcp", "udp"]),
            "service": pd.Categorical.from_codes(service, list(_SERVICES)),
            "duration": features["seconds"].round(6),
            "src_packets": sent,
            "dst_packets": received,
            "src_bytes": (sent * features["sent_size"].clip(40, 1500)).round(),
            "dst_bytes": (received * features["received_size"].clip(40, 1500)).round(),
            "recent_flows": np.ceil(features["recent"]),
            "recent_hosts": np.ceil(features["hosts"]),
            **{flag: 1.0 * (is_tcp & (rng.random(n_rows) < p)) for flag, p in _FLAG_RATES.items()},
        }
    )
    ids = pd.DataFrame(
        {
            "src_ip": _sample_addresses("192.0.2", n_rows, rng),
            "dst_ip": _sample_addresses("198.51.100", n_rows, rng),
            "dst_port": port[service],
        }
    )
    interarrival_times = np.ceil(rng.exponential(1e6, n_rows)).astype("timedelta64[us]")
    return Flows(
        X=X,
        y=is_attack.astype(int),
        family=np.array([*names, BENIGN], dtype=object)[family],
        time=np.datetime64("2024-01-01", "us") + interarrival_times.cumsum(),
        ids=ids,
        source="synthetic",
    )


def _make_attack_families(
    n_families: int, rng: np.random.Generator
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Return each family's name, its service, and the shift of its log features."""
    names, services, shifts = [], [], []
    for family_index in range(n_families):
        variant, base_index = divmod(family_index, len(_ATTACKS))
        name, (service, factors) = list(_ATTACKS.items())[base_index]
        shift = np.log([factors.get(feature, 1) for feature in _LATENT_FEATURES])
        if variant:  # as far from benign traffic, but in another direction
            name = f"{name}-{variant + 1}"
            shift = rng.permutation(shift / _LOG_STD) * rng.choice([-1, 1], len(shift)) * _LOG_STD
        names.append(name)
        services.append(list(_SERVICES).index(service))
        shifts.append(shift)
    return names, np.array(services), np.array(shifts)


def _schedule_attacks(
    n_rows: int, n_families: int, attack_share: float, rng: np.random.Generator
) -> np.ndarray:
    """Return the family of each row, or -1 for a benign one."""
    sizes = rng.permutation(np.geomspace(1, 16, n_families))
    bounds = np.round(sizes.cumsum() / sizes.sum() * attack_share * n_rows)
    attacks = np.repeat(np.arange(n_families), np.diff(bounds, prepend=0).astype(int))
    is_recurrence = (attacks % 2 == 0) & (rng.random(len(attacks)) < 0.1)
    recurrence_phase = rng.uniform((np.arange(n_families) + n_families - 1) / 2, n_families - 1)
    phase_start = np.where(is_recurrence, recurrence_phase[attacks], attacks)
    attack_phase = phase_start + rng.random(len(attacks))
    n_benign = n_rows - len(attacks)
    timestamps = np.r_[0.1 + 0.9 * attack_phase / n_families, rng.random(n_benign)]
    return np.r_[attacks, np.full(n_benign, -1)][np.argsort(timestamps)]


def _compute_sinusoid(progress: np.ndarray, phase: np.ndarray, frequency: np.ndarray) -> np.ndarray:
    return np.sin(2 * np.pi * (phase + (0.3 + frequency) * progress))


def _sample_addresses(network: str, n_rows: int, rng: np.random.Generator) -> pd.Categorical:
    hosts = [f"{network}.{host}" for host in range(1, 255)]
    return pd.Categorical.from_codes(rng.integers(len(hosts), size=n_rows), hosts)
