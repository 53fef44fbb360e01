"""`emulator:quick` on APEBench's scenarios in two dimensions. Only the steps differ, by grid.

    bbjax study --config=apebench

`python -m tools.apebench` runs this, adds APEBench's own ResNet, and prints the table of
docs/simulations.md.
"""

from typing import Any

from bbjax.studies.plan import variant_of

_SCENARIOS = (
    *(("diff_ks", 32), ("diff_burgers", 32), ("diff_ks", 160), ("diff_burgers", 160)),
    *(("phy_kolm_flow", 160), ("phy_gs_type", 160), ("phy_aniso_diff", 160)),
)
_LARGE_STEPS = 3000  # A step on the full grid costs five times as much.
_SCORING = {"eval.videos": 0, "eval.window_stride": 100, "eval.long_videos": 0}


def get_config(variant: str = "") -> list[dict[str, Any]]:
    config, scenarios = variant_of(
        variant, full=("emulator:quick", _SCENARIOS), smoke=("emulator:smoke", _SCENARIOS[:1])
    )
    return [
        {
            "name": f"{scenario}-{size}",
            "config": config,
            "overrides": {"data.source": "apebench", "data.scenario": scenario, "data.size": size}
            | {"train.validation_videos": 2, **_SCORING}
            | ({"train.steps": _LARGE_STEPS} if size > 32 else {}),
            "seeds": range(3 if (scenario, size) == _SCENARIOS[0] and not variant else 1),
            "groups": [f"{scenario}-{size}"],
        }
        for scenario, size in scenarios
    ]
