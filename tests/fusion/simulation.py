"""Position sensors with known correlations and faults, and a numpy Kalman filter that knows them."""

from dataclasses import dataclass

import numpy as np

import gmtrack as gt


@dataclass(frozen=True)
class SensorSpec:
    """One sensor. Its noise has the correlation `loading` with a source shared within each second."""

    sd: float = 3.0
    period: float = 1.0
    phase: float = 0.0
    loading: float = 0.0
    copy_of: int | None = None
    bias: float = 0.0
    drift: float = 0.0
    frozen: bool = False
    noise_scale: float = 1.0
    fault_duration: float = np.inf

    @property
    def has_fault(self):
        return bool(self.bias or self.drift or self.frozen or self.noise_scale != 1)


@dataclass(frozen=True)
class FusionCase:
    """A constant-velocity target and its `sensors`, whose faults begin at a random time within `onset`."""

    sensors: tuple[SensorSpec, ...]
    onset: tuple[int, int] = (5, 20)
    seconds: int = 100
    velocity_jump: float = 0.0
    q: float = 0.1
    ndim: int = 2

    def create_filter(self, filter_type=gt.FusionFilter, **options):
        sensors = {
            f"s{i:02}": gt.sensors.Position(spec.sd**2 * np.eye(self.ndim))
            for i, spec in enumerate(self.sensors)
        }
        prior = gt.GaussianMixture.gaussian(np.zeros(2 * self.ndim), 9.0)
        return filter_type(prior, gt.motion.ConstantVelocity(self.ndim, self.q), sensors, **options)

    def compute_transition(self, dt):
        """Return F and Q over `dt`."""
        eye = np.eye(self.ndim)
        return np.kron([[1, dt], [0, 1]], eye), self.q * np.kron(
            [[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]], eye
        )

    def simulate(self, seed):
        """Return rows, whether each is healthy and not a copy, and the true state at each distinct time."""
        rng = np.random.default_rng(seed)
        n = self.ndim
        onset = rng.integers(*self.onset, endpoint=True)
        schedule = sorted(
            (round(k * spec.period + spec.phase, 9), i)
            for i, spec in enumerate(self.sensors)
            for k in range(1, int(self.seconds / spec.period + 1e-9) + 1)
        )
        shared_noise = rng.normal(size=(self.seconds + 2, n))
        state = rng.normal(size=2 * n) * 3
        previous_time = 0.0
        rows, is_healthy, truth, latest_z = [], [], [], {}
        for time, i in schedule:
            if time > previous_time:
                dt = time - previous_time
                root = np.kron([[dt**1.5 / 3**0.5, 0], [(3 * dt) ** 0.5 / 2, dt**0.5 / 2]], np.eye(n))
                state = self.compute_transition(dt)[0] @ state + self.q**0.5 * root @ rng.normal(size=2 * n)
                state[n] += self.velocity_jump * (previous_time < 20 <= time)
                previous_time = time
                truth.append(state)
            spec = self.sensors[i]
            noise = spec.sd * (
                spec.loading * shared_noise[int(time)] + (1 - spec.loading**2) ** 0.5 * rng.normal(size=n)
            )
            is_faulty = spec.has_fault and onset <= time < onset + spec.fault_duration
            z = state[:n] + noise * (spec.noise_scale if is_faulty else 1)
            z[0] += is_faulty * (spec.bias + spec.drift * (time - onset))
            if spec.copy_of is not None or (is_faulty and spec.frozen):
                z = latest_z[i if spec.copy_of is None else spec.copy_of]
            latest_z[i] = z
            rows.append((time, f"s{i:02}", z))
            is_healthy.append(not is_faulty and spec.copy_of is None)
        return rows, is_healthy, np.array(truth)

    def run_oracle(self, rows, is_healthy):
        """Return the means and covariances. The state includes the shared noise, redrawn each second."""
        n = self.ndim
        d = 2 * n
        mean = np.zeros(d + n)
        covariance = np.diag([9.0] * d + [1.0] * n)
        previous_time = 0.0
        moments_by_time = {}
        for (time, name, z), is_used in zip(rows, is_healthy, strict=True):
            if time > previous_time:
                is_redrawn = int(time) > int(previous_time)
                F, noise = np.eye(d + n) * (not is_redrawn), np.eye(d + n) * is_redrawn
                F[:d, :d], noise[:d, :d] = self.compute_transition(time - previous_time)
                mean, covariance, previous_time = F @ mean, F @ covariance @ F.T + noise, time
            if is_used:
                spec = self.sensors[int(name[1:])]
                H = np.kron([1, 0, spec.sd * spec.loading], np.eye(n))
                S = H @ covariance @ H.T + spec.sd**2 * (1 - spec.loading**2) * np.eye(n)
                gain = np.linalg.solve(S, H @ covariance).T
                mean, covariance = mean + gain @ (z - H @ mean), covariance - gain @ S @ gain.T
            moments_by_time[time] = mean[:d], covariance[:d, :d]
        return tuple(map(np.array, zip(*moments_by_time.values(), strict=True)))


def compute_mse_and_nees(means, covariances, truth):
    """Return the mean squared error in position, and NEES per dimension."""
    errors = means - truth
    nees = np.einsum("ti,ti->", errors, np.linalg.solve(covariances, errors[..., None])[..., 0]) / errors.size
    return (errors[:, : truth.shape[1] // 2] ** 2).sum(axis=1).mean(), nees


def compare_with_oracle(case, seeds, **options):
    """Return the ratio of the RMSE to the oracle's, the NEES, the oracle's NEES, and the tracks."""
    scores, oracle_scores, tracks = [], [], []
    for seed in seeds:
        rows, is_healthy, truth = case.simulate(seed)
        tracks.append(case.create_filter(**options).run(rows, keep_beliefs=False))
        scores.append(compute_mse_and_nees(tracks[-1].means, tracks[-1].covariances, truth))
        oracle_scores.append(compute_mse_and_nees(*case.run_oracle(rows, is_healthy), truth))
    scores, oracle_scores = np.mean(scores, axis=0), np.mean(oracle_scores, axis=0)
    return np.sqrt(scores[0] / oracle_scores[0]), scores[1], oracle_scores[1], tracks
