"""`einplan calibrate`."""

from optimizer._cli.printing import echo
from optimizer._errors import FileAccessError


def calibrate() -> None:
    """Fit the cost model to this machine, in under a minute. Run it with nothing else running."""
    from rich.console import Console
    from rich.progress import track

    from optimizer._api import calibration
    from optimizer._planner import constants

    console = Console(stderr=True)
    fit = calibration.calibrate(
        lambda probes: track(probes, "Timing probes", console=console, transient=True, auto_refresh=False)
    )
    try:
        file = constants.store(fit.constants)
    except OSError as error:
        raise FileAccessError(f"{error.filename}: {error.strerror}; EINPLAN_CACHE_DIR names another folder") from None
    echo(
        f"Median error over {fit.observations} timings: {fit.errors[0]:.2f}x with the defaults, "
        f"{fit.errors[1]:.2f}x now.\nSaved to {file}. Delete that file to return to the defaults."
    )
