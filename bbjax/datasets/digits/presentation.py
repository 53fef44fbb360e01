"""How a report shows scores on Moving MNIST."""

from bbjax.datasets.presentation import Presentation, Results

# OpenSTL's figures after 200 epochs: parameters, then MSE, MAE and SSIM over ten steps.
PUBLISHED = {
    "ConvLSTM": (15_000_000, 29.80, 90.64, 0.9288),
    "PhyDNet": (3_100_000, 28.19, 78.64, 0.9374),
    "PredRNN": (23_800_000, 23.97, 72.82, 0.9462),
    "SimVP-gSTA": (46_800_000, 26.69, 77.19, 0.9402),
    "TAU": (44_700_000, 24.60, 71.93, 0.9454),
}
_STANDARD = {"size": 64, "digits": 2, "speed": 0.1, "noise": 0}
_CREDIT = "Published figures are OpenSTL's (Tan et al., 2023), after 200 epochs, on its test file."


def of(results: Results) -> Presentation | None:
    """None unless the results were measured on digits."""
    data, protocol = results["config"]["data"], results["protocol"]
    if not protocol.get("digits"):
        return None
    standard = (protocol["context"], protocol["horizon"]) == (10, 10)
    standard = standard and data.items() >= _STANDARD.items()
    published = {name: (None, None, None, *row[1:]) for name, row in PUBLISHED.items()}
    return Presentation(
        mse="mse_per_frame",
        mse_unit="sum over a frame",
        summed_pixels=data["size"] ** 2,
        note="MSE and MAE are sums over a frame. SSIM is OpenSTL's, whose range of 2 raises it.",
        headline={"mae_per_frame": ("MAE", -1), "ssim_range_2": ("SSIM", 1)},
        curves={"mae_per_frame": "MAE (sum over a frame)", "ssim_range_2": "SSIM (range of 2)"},
        published=published if standard else {},
        credit=_CREDIT * standard + " The digits are MNIST's (LeCun, Cortes and Burges).",
    )
