"""The cases that a command line names: samples, or random draws of some families."""


def chosen_cases(names, draws):
    """Pairs of a name and a case. A sample of `dynamic_samples` is named "dynamic NAME"."""
    if not draws:
        from helpers.models import dynamic_samples, extreme_samples, kernel_samples

        every = kernel_samples.samples() | extreme_samples.samples()
        dynamic = {f"dynamic {name}": case for name, case in dynamic_samples.samples().items()}
        return ((name, (every | dynamic)[name]) for name in names or every)
    from draws import Dice, families

    every = families()
    return (
        (f"{name}, seed {seed}", every[name](Dice(seed)))
        for name in names or every
        for seed in range(draws)
    )
