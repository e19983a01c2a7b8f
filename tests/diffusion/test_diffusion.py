from types import SimpleNamespace

import pytest
import torch
from diffusers import DDPMScheduler
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import Normal, kl_divergence

from icdt.diffusion.loss import compute_vlb_loss
from icdt.diffusion.noise import NoiseGenerator
from icdt.diffusion.sampler import AncestralSampler, iter_denoising_steps
from icdt.diffusion.schedule import NoiseSchedule

SCHEDULE = NoiseSchedule()
SCHEDULES = [
    SCHEDULE,
    NoiseSchedule(1000, "linear", "epsilon"),
    NoiseSchedule(500, "linear", "epsilon", 1),
]
FULL_MASK = torch.ones(1, 1, 1, 1)
CPU = torch.device("cpu")


def create_reference_scheduler(schedule):
    return DDPMScheduler(
        schedule.timesteps,
        beta_schedule=schedule.betas,
        prediction_type=schedule.prediction,
        variance_type="learned_range",
        clip_sample=bool(schedule.clip),
        timestep_spacing="trailing",
    )


def test_schedules_end_with_negligible_signal():
    assert [
        schedule.alphas_cumprod[-1] < bound
        for schedule, bound in zip(SCHEDULES, (1e-6, 1e-4, 1e-2), strict=True)
    ] == [True] * 3


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_timesteps_and_posteriors_match_diffusers(schedule):
    scheduler = create_reference_scheduler(schedule)
    clean, noisy, weight = (torch.full((1, 1, 1, 1), value) for value in (0.3, -0.8, 0.4))
    for steps in range(1, 251):
        timesteps = schedule.get_inference_timesteps(steps)
        assert (len(set(timesteps)), timesteps[0]) == (steps, schedule.timesteps - 1)
        scheduler.custom_timesteps = False
        scheduler.set_timesteps(steps)
        # It appends a stray -1 at some counts, and its sums round a few exact halves otherwise.
        for remaining, actual, expected in zip(
            range(steps, 0, -1), timesteps, scheduler.timesteps, strict=False
        ):
            assert abs(actual - expected) <= (schedule.timesteps * remaining / steps % 1 == 0.5)
        if steps > 1:
            scheduler.set_timesteps(timesteps=timesteps)
            current, following = timesteps[(steps - 1) // 2 :][:2]
            step = schedule.compute_posterior(torch.tensor([current]), current - following)
            noise = torch.randn(1, generator=torch.Generator().manual_seed(0))
            std = (step.interpolate_log_variance(weight) / 2).exp()
            signal = scheduler.alphas_cumprod[current]
            output = schedule.get_training_target(
                clean, (noisy - signal.sqrt() * clean) / (1 - signal).sqrt()
            )
            expected = scheduler.step(
                torch.cat([output, weight], dim=1), current, noisy, torch.Generator().manual_seed(0)
            ).prev_sample
            actual = step.clean_weight * clean + step.noisy_weight * noisy + std * noise
            assert actual.item() == pytest.approx(expected.item(), abs=2e-4)


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("steps", [1, 4, 61])
def test_ancestral_sampler_matches_diffusers(schedule, steps):
    def denoise_sample(noisy, _):
        return torch.cat([0.99 * noisy.tanh(), noisy.sin()], dim=1)

    state = start = torch.randn(1, 4, 3, 3, generator=torch.Generator().manual_seed(1))
    noise_rng = torch.Generator().manual_seed(0)
    draws = [start, *(torch.randn(start.shape, generator=noise_rng) for _ in range(steps))]
    noise = SimpleNamespace(sample_normal=draws.__getitem__, device=CPU)
    *_, actual = iter_denoising_steps(
        denoise_sample, AncestralSampler(schedule, steps, noise), schedule
    )
    scheduler, generator = create_reference_scheduler(schedule), torch.Generator().manual_seed(0)
    scheduler.set_timesteps(timesteps=schedule.get_inference_timesteps(steps))
    for timestep in scheduler.timesteps:
        state, clean = scheduler.step(
            denoise_sample(state, timestep), timestep, state, generator, False
        )
    assert torch.allclose(actual.pred_original_sample, clean, rtol=2e-3, atol=2e-3)


@given(st.sampled_from(SCHEDULES), st.integers(1, 499), st.integers(1, 700), st.floats(-1, 1))
def test_posterior_and_kl_match_bayes_rule(schedule, timestep, stride, weight):
    betas = create_reference_scheduler(schedule).betas.double()
    first = max(1, timestep - stride + 1)
    beta, before = 1 - (1 - betas[first : timestep + 1]).prod(), (1 - betas[:first]).prod()
    earlier = torch.linspace(-6, 6, 200_001, dtype=torch.float64)

    def integrate_posterior(clean):
        prior = Normal(before.sqrt() * clean, (1 - before).sqrt()).log_prob(earlier)
        likelihood = Normal((1 - beta).sqrt() * earlier, beta.sqrt()).log_prob(torch.tensor(0.7))
        probabilities = (prior + likelihood).softmax(0)
        mean = probabilities @ earlier
        return Normal(mean, (probabilities @ (earlier - mean) ** 2).sqrt())

    expected, step = (
        integrate_posterior(0.3),
        schedule.compute_posterior(torch.tensor([timestep]), stride),
    )
    mean = step.clean_weight * 0.3 + step.noisy_weight * 0.7
    assert (mean.item(), step.min_log_variance.exp().item()) == pytest.approx(
        (expected.mean.item(), expected.variance.item()), rel=1e-3
    )
    fraction = (weight + 1) / 2
    learned = Normal(
        integrate_posterior(-0.2).mean,
        (beta**fraction * expected.variance ** (1 - fraction)).sqrt(),
    )
    values = (torch.full((1, 1, 1, 1), value) for value in (0.3, -0.2, weight))
    actual = compute_vlb_loss(schedule, *values, torch.tensor([timestep]), FULL_MASK, stride)
    assert actual.item() == pytest.approx(
        kl_divergence(expected, learned).item(), rel=2e-3, abs=1e-5
    )


def test_last_term_is_the_negative_log_likelihood():
    values = (torch.full((1, 1, 1, 1), value) for value in (0.3, 0.29, 1.0))
    actual = compute_vlb_loss(SCHEDULES[1], *values, torch.tensor([0]), FULL_MASK)
    expected = -Normal(0.29, 1e-4**0.5).log_prob(torch.tensor(0.3))
    assert actual.item() == pytest.approx(expected.item(), rel=1e-3)


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_variational_term_trains_only_the_variance(schedule):
    torch.manual_seed(0)
    clean, noisy = torch.randn(2, 2, 3, 4, 4)
    output, timestep = torch.randn(2, 6, 4, 4, requires_grad=True), torch.tensor([0, 400])
    predicted = schedule.predict_original_sample(output[:, :3], noisy, timestep)
    compute_vlb_loss(
        schedule, clean, predicted, output[:, 3:], timestep, FULL_MASK
    ).sum().backward()
    assert not output.grad[:, :3].any()
    assert output.grad[:, 3:].all()


@pytest.mark.parametrize(("truncation", "temperature"), [(1, 1), (0.5, 1), (1, 0.3)])
def test_sampler_reproduces_an_ideal_denoisers_distribution(truncation, temperature):
    alpha_bars = create_reference_scheduler(SCHEDULE).alphas_cumprod

    def denoise_optimally(noisy, timestep):  # for data with mean 2 and std 0.5
        signal = alpha_bars[timestep]
        gain = 0.25 * signal.sqrt() / (0.25 * signal + 1 - signal)
        return torch.cat([2 + gain * (noisy - 2 * signal.sqrt()), torch.zeros_like(noisy)], dim=1)

    noise = NoiseGenerator([(0,)], (3, 40, 40), 200, CPU)
    sampler = AncestralSampler(SCHEDULE, 200, noise, temperature)
    steps = [
        step.pred_original_sample
        for step in iter_denoising_steps(denoise_optimally, sampler, SCHEDULE, truncation)
    ]
    assert len(steps) == 200
    assert steps[-1].mean().item() == pytest.approx(2, abs=0.03)
    assert steps[-1].std().item() == pytest.approx(0.5 * truncation * temperature, rel=0.05)


def test_noise_is_normal_and_uncorrelated():
    noise = NoiseGenerator([(seed, 0) for seed in range(8)], (3, 128, 128), 4, CPU)
    rows = torch.cat([noise.sample_normal(number) for number in range(4)]).flatten(1)
    standard_error = rows.shape[1] ** -0.5
    quantiles = torch.linspace(0, 1, rows.shape[1])
    assert (Normal(0, 1).cdf(rows.sort().values) - quantiles).abs().max() < 2.2 * standard_error
    assert (rows.corrcoef() - torch.eye(len(rows))).abs().max() < 4.5 * standard_error
    autocorrelation = torch.fft.irfft(torch.fft.rfft(rows).abs() ** 2) / rows.shape[1]
    assert autocorrelation[:, 1:].abs().max() < 6.5 * standard_error


@given(st.lists(st.tuples(st.integers(0, 2**32 - 1), st.integers(0, 9999)), min_size=1, max_size=4))
def test_row_noise_is_independent_of_batch_and_step_count(seeds):
    single = NoiseGenerator(seeds[-1:], (3, 5, 7), 2, CPU)
    batched = NoiseGenerator(seeds, (3, 5, 7), 250, CPU)
    assert torch.allclose(single.sample_normal(1), batched.sample_normal(1)[-1:], atol=1e-6)
