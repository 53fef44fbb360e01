"""From a field's file to a forecast's file. The model is one whose forecast is known beforehand."""

import json
import os
import struct
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bbjax
from bbjax.datasets.scaling import PIXEL_SIZE, TIME_STEP, Channel, Grid, Scale
from tests.helpers import exported_drift, rain

RAIN = (Channel("rain", "mm/h", 0, 200, 0.5),)
HEAT = (Channel("rain", "K", 270, 310),)
FIVE_MINUTES = Grid(300, "s", (-2, 2), "km", rows="y")
EXPECTED = rain(8).rain[6:]
NO_FILL = {"_FillValue": -1}


@pytest.fixture
def forecast(cli):
    def run(source, *flags, scale=None, output="next.nc", status=0, **keys):
        model = exported_drift("model.npz", scale or Scale(RAIN), **keys)
        files = f"--model={model}", f"--input={source}", f"--output={output}"
        printed = cli("predict", *files, "--horizon=2", *flags, status=status).err
        if status:
            return printed.splitlines()[-1]
        return xr.load_dataset(output) if output.endswith(".nc") else np.load(output)

    return run


def saved(dataset, name="a.nc", **options):
    Path(name).parent.mkdir(exist_ok=True)
    dataset.to_netcdf(name, **options)
    return name


def stamps(times):
    return [str(time)[:16].replace("T", " ") for time in np.ravel(times)]


def wrf(dataset):
    text = dataset.time.dt.strftime("%Y-%m-%d_%H:%M:%S").values.astype("S19")
    bare = dataset.drop_vars(["time", "y", "x"]).rename(time="Time", y="south_north", x="west_east")
    return saved(bare.assign(Times=("Time", text)), "wrfout_d01_2026-05-01", engine="netcdf4")


def in_attributes(dataset, key="nominal_product_time"):
    for n, time in enumerate(dataset.time.dt.strftime("%Y-%m-%dT%H:%M:%SZ").values):
        one = dataset.isel(time=n, drop=True)
        if key:
            saved(one.assign_attrs({key: str(time)}), f"a/{9 - n}.nc")
        else:
            saved(one, f"a/rate_{time[:16].replace(':', '').replace('-', '')}.nc")
    return "a"


def with_versions(dataset):
    halves = [dataset.where((dataset.time < dataset.time[4]) == early) for early in (True, False)]
    return saved(xr.concat(halves, pd.Index([1, 5], name="expver")).transpose("time", ...))


def with_corners(dataset):
    dataset = dataset.assign(corners=(("y", "x", "nv"), np.zeros((16, 16, 4))))
    return saved(
        dataset.assign_coords(nav_lat=(dataset.y + 0 * dataset.x).assign_attrs(bounds="corners"))
    )


def rolling(dataset):
    for start in range(3):
        saved(dataset.isel(time=slice(start, start + 4)), f"a/{start}.nc")
    return "a"


def by_lead(dataset):
    for n in range(6):
        one = dataset.isel(time=n).assign_coords(forecast_reference_time=dataset.time[0].values)
        saved(one, f"a/f{n}.nc")
    return "a"


def grib(dataset):
    def section(number, body):
        return struct.pack(">IB", len(body) + 5, number) + body

    corners = 16, 16, 0, 2**32 - 1, 50_300_000, 0, 48, 50_000_000, 300_000, 20_000, 20_000, 0
    grid = struct.pack(">BIBBH", 0, 256, 0, 0, 0) + b"\6" + b"\xff" * 15
    with open("a.grib2", "wb") as file:
        for time, frame in zip(dataset.indexes["time"], dataset.rain.values, strict=True):
            mrms_rain_rate = struct.pack(">HHBBBBBHBBIBBI", 0, 0, 6, 1, *[0] * 7, 102, 0, 0)
            parts = {
                1: struct.pack(">HHBBBHBBBBBBB", 161, 0, 255, 1, 3, *time.timetuple()[:6], 2, 7),
                3: grid + struct.pack(">IIIIIIBIIIIB", *corners),
                4: mrms_rain_rate + b"\xff" * 6,
                5: struct.pack(">IHfHHBB", 256, 0, 0, 0, 2, 16, 0),
                6: b"\xff",
                7: np.rint(100 * frame).astype(">u2").tobytes(),
            }
            body = b"".join(section(*part) for part in parts.items()) + b"7777"
            file.write(b"GRIB\0\0\xd1\2" + struct.pack(">Q", len(body) + 16) + body)
    return "a.grib2"


FORMS = {
    "a group": lambda d: saved(d, group="Grid"),
    "times as text": lambda d: saved(
        d.assign_coords(time=stamps(d.time.values)).isel(time=[5, 3, 4, 2, 0, 1])
    ),
    "WRF": wrf,
    "times in attributes": in_attributes,
    "times in names": lambda d: in_attributes(d, ""),
    "ERA5's versions": with_versions,
    "corners of cells": with_corners,
    "overlapping files": rolling,
    "a blank latest scan": lambda d: saved(rain(7).where(rain(7).time <= d.time[-1])),
    "MRMS's GRIB": grib,
    "a file for each lead": by_lead,
    "stamps a few seconds off": lambda d: saved(
        d.assign_coords(time=d.time + np.array([0, 20, -20, 20, -20, 0], "m8[s]"))
    ),
    "CDO's days": lambda d: saved(
        d.assign_coords(time=("time", 20260501 + np.arange(6) / 288, {"units": "day as %Y%m%d.%f"}))
    ),
    "zeros that packing has moved": lambda d: saved(
        d, encoding={"rain": {"dtype": "i4", "scale_factor": 0.01, "add_offset": -1e-9} | NO_FILL}
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_forecast_at_the_same_times(form, forecast):
    found = forecast(FORMS[form](rain()))
    np.testing.assert_allclose(found.rain, EXPECTED, atol=1e-4)
    assert stamps(found.time.values) == ["2026-05-01 00:30", "2026-05-01 00:35"]
    assert found.forecast_period.values.tolist() == [5, 10]


@pytest.mark.parametrize(
    ("times", "attrs", "expected"),
    [
        (["2001-11-15", "2001-12-15"], {}, ["2002-01-15 00:00", "2002-02-15 00:00"]),
        (["2001-11-30", "2001-12-31"], {}, ["2002-01-31 00:00", "2002-02-28 00:00"]),
        (["2019-01-01", "2020-01-01"], {}, ["2021-01-01 00:00", "2022-01-01 00:00"]),
        (["2001-07-01", "2001-10-01"], {}, ["2002-01-01 00:00", "2002-04-01 00:00"]),
        ([4, 5], {"units": "months since 1990-01-01"}, ["1990-07-01 00:00", "1990-08-01 00:00"]),
        (
            [319, 349.5],
            {"units": "days since 2001-01-01", "calendar": "noleap"},
            ["2002-01-16 12:00", "2002-02-15 00:00"],
        ),
        ([20240101, 20240201], {}, ["2024-03-01 00:00", "2024-04-01 00:00"]),
        ([6, 12], {"units": "hours"}, ["18.0", "24.0"]),
    ],
)
def test_a_forecast_is_valid_by_the_calendar(times, attrs, expected, forecast):
    times = np.array(times, "M8[ns]") if isinstance(times[0], str) else times
    dataset = rain(2).rename(time="date").assign_coords(date=("date", times, attrs))
    assert stamps(forecast(saved(dataset)).time.values) == expected


@pytest.mark.parametrize("dtype", ["i2", "u2"])
def test_what_netcdf4_masks_is_missing(dtype, forecast):
    """Signed integers that stand for unsigned ones, and rows that were never written."""
    with netCDF4.Dataset("a.nc", "w") as file:
        for name, size in rain().rain.sizes.items():
            file.createDimension(name, size)
        values = file.createVariable("rain", dtype, ("time", "y", "x"), fill_value=None)
        values.set_auto_maskandscale(False)
        values.setncatts({"scale_factor": np.float32(5e-4), "units": "mm/h"})
        if dtype == "i2":
            values.setncatts({"_Unsigned": "true", "valid_range": np.int16([0, -6])})
            values[:, 12:] = -1
        values[:, :12] = np.rint(2000 * rain().rain.values[:, :12]).astype("u2").view(dtype)
    found = forecast("a.nc").rain
    np.testing.assert_allclose(found[:, :12], EXPECTED[:, :12], atol=1e-3)
    assert found[:, 12:].isnull().all()


@pytest.mark.parametrize("lost", [4, 2000])
@pytest.mark.parametrize("unlimited", [[], ["time"]])
def test_a_cut_classic_file_is_refused(lost, unlimited, forecast):
    saved(rain(), format="NETCDF3_64BIT", unlimited_dims=unlimited)
    os.truncate("a.nc", os.path.getsize("a.nc") - lost)
    assert "cut short" in forecast("a.nc", status=1)


def test_files_with_unequal_numbers_of_samples_lose_none(forecast):
    for name, gains in {"b": (4,), "a": (1, 2, 3)}.items():
        saved(xr.concat([rain().drop_vars("time") * n for n in gains], "sample"), f"in/{name}.nc")
    expected = [n * EXPECTED for n in (1, 2, 3, 4)]
    np.testing.assert_allclose(forecast("in").rain, expected, atol=1e-3)


@pytest.mark.parametrize("code", [-3, -1, -999, 255, 65535, -0.03])
def test_undeclared_no_data_is_asked_about(code, forecast):
    dataset = rain()
    dataset.rain[:, :4] = code
    assert f"--missing={code}," in forecast(saved(dataset), status=1)
    found = forecast("a.nc", f"--missing={code}").rain
    np.testing.assert_allclose(found, EXPECTED.where(EXPECTED.y < dataset.y[3]), atol=1e-4)


def test_codes_are_found_in_pairs_in_reflectivity_and_in_arrays(forecast):
    dataset = rain()
    dataset.rain[:, :2], dataset.rain[:, 2:4] = -3, -1
    assert "--missing=-3," in forecast(saved(dataset), status=1)
    assert "--missing=-3,-1," in forecast("a.nc", "--missing=-3", status=1)
    with pytest.raises(bbjax.UserError, match="put NaN in its place"):
        bbjax.load("model.npz").forecast(dataset.rain.values[None, ..., None], 2)
    for code in (-999, 255):
        echoes = dataset.rain.where(dataset.rain >= 0, code).assign_attrs(units="dBZ")
        assert f"--missing={code}," in forecast(saved(echoes), status=1)


def test_a_total_since_the_start_is_not_one_steps_rain(forecast):
    depths = rain(unit="mm").rename(rain="RAINNC")
    np.testing.assert_allclose(forecast(saved(depths)).RAINNC, EXPECTED, atol=1e-4)
    assert "adds up from a start" in forecast(saved(depths.RAINNC.cumsum("time")), status=1)


def test_a_model_that_learnt_from_bare_reflectivity_is_given_that(forecast):
    np.save("a.npy", 10 * np.log10(200 * (rain().rain.values + 0.5) ** 1.6))
    keys = {"data.units": "dBZ", "data.path": "a.npy"}
    found = forecast("a.npy", "--layout=THW", output="next.npy", **keys)
    np.testing.assert_allclose(found[0, ..., 0], EXPECTED + 0.5, rtol=1e-4)


def test_files_in_different_orders_give_forecasts_on_one_grid(forecast):
    for name, step in {"a": 1, "b": -1}.items():
        saved(rain().isel(y=slice(None, None, step)).assign_coords(member=step), f"in/{name}.nc")
    np.testing.assert_allclose(forecast("in").rain, [EXPECTED] * 2, atol=1e-4)


def test_other_levels_than_the_models_are_refused(forecast):
    scale = Scale(tuple(RAIN[0]._replace(name=f"rain[{level}]") for level in (500, 850)))
    fitting, other = (saved(rain().expand_dims(lev=[n, 850]), f"{n}.nc") for n in (500.0, 700.0))
    np.testing.assert_allclose(forecast(fitting, scale=scale).rain[:, 1], EXPECTED, atol=1e-4)
    assert "rain[700]" in forecast(other, scale=scale, status=1)


def test_reflectivity_becomes_rain_by_the_given_relation(forecast, cli):
    wet = rain().rain + 0.5
    for flags, (a, b) in {(): (200, 1.6), ("--zr=300,1.4",): (300, 1.4)}.items():
        saved((10 * np.log10(a * wet**b)).assign_attrs(units="dBZ"))
        found = forecast("a.nc", *flags).rain
        np.testing.assert_allclose(found, EXPECTED + 0.5, rtol=1e-4)
    said = cli("predict", "--model=model.npz", "--input=a.nc", "--output=b.nc").err
    assert found.units == "mm/h" and "Z = 200 R^1.6" in said


def test_a_depths_period_is_its_time_bounds(forecast):
    totals = rain(unit="mm")
    ends = np.stack([totals.time - np.timedelta64(1, "h"), totals.time], 1)
    totals["ends"], totals.time.attrs["bounds"] = (("time", "nv"), ends), "ends"
    saved(totals, encoding={"time": {"units": "minutes since 2026-01-01"}})
    found = forecast("a.nc", "--samples=2", "--thresholds=1", **{"model.spread": 1e-9})
    np.testing.assert_allclose(found.rain_probability[0], EXPECTED > 1)
    assert stamps(found.time_bnds.values[0]) == ["2026-04-30 23:30", "2026-05-01 00:30"]


def test_a_frame_stride_loses_no_rain(forecast):
    steady = rain(8, unit="mm")
    steady.rain[:] = 0.25
    found = forecast(saved(steady), "--every=2")
    np.testing.assert_allclose(found.rain.sum("time"), 1, rtol=1e-5)  # In twenty minutes.
    assert stamps(found.time_bnds.values) == [f"2026-05-01 00:{n}" for n in (35, 45, 45, 55)]


def test_chances_are_of_rates_and_the_depth_adds_up(forecast):
    saved((rain().rain / 3600).assign_attrs(units="kg m-2 s-1"))
    found = forecast("a.nc", "--samples=6", "--thresholds=5,1", **{"model.spread": 0.1})
    rates = 3600 * found.rain
    for level in (1, 5):
        chances = found.rain_probability.sel(rain_threshold=level)
        np.testing.assert_allclose(chances, (rates > level).mean("member"), atol=1e-6)
    np.testing.assert_allclose(found.rain_accumulation[:, -1], rates.sum("time") / 12, rtol=1e-5)
    assert len(np.unique(found.rain_probability)) > 3


@pytest.mark.parametrize("order", ["y reversed", "x reversed", "x first", "x first, y reversed"])
def test_pixels_reach_a_model_in_the_order_that_it_learnt(order, forecast):
    def stored(array):
        array = array.isel({d: slice(None, None, -1) for d in "yx" if f"{d} reversed" in order})
        return array.transpose("time", "x", "y") if "x first" in order else array

    scale = Scale(RAIN, grid=FIVE_MINUTES)
    found = forecast(saved(stored(rain())), scale=scale).rain
    xr.testing.assert_allclose(found.reset_coords(drop=True), stored(EXPECTED), atol=1e-4)
    array = forecast("a.nc", scale=scale, output="next.npy")
    np.testing.assert_array_equal(array[0, ..., 0], found)


def test_a_file_and_its_own_array_give_the_same_forecast(forecast):
    stored = rain().rain.transpose("time", "x", "y")
    found = forecast(saved(stored)).rain
    array = bbjax.load("model.npz").forecast(stored.values[None, ..., None], 2)
    np.testing.assert_allclose(array[0, ..., 0], found, atol=1e-4)


def test_what_a_model_does_not_know_is_refused_with_the_remedy(forecast):
    heat, scale = (rain(12).rain + 280).assign_attrs(units="K"), Scale(HEAT, grid=FIVE_MINUTES)
    minutes = heat.time[0].values + np.arange(12) * np.timedelta64(1, "m")
    causes = {
        "step of 10 min, but the model knows 5 min: train": heat[::2],
        "give --every=5": heat.assign_coords(time=minutes),
        "give --resize=8,8": heat.assign_coords(y=heat.y.copy(data=heat.y / 2), x=heat.x / 2),
        "name its unit with --units": (heat - 273.15).drop_attrs(deep=False),
        "check its unit": (heat - 273.15).assign_attrs(units="K"),
    }
    for cause, field in causes.items():
        assert cause in forecast(saved(field), scale=scale, status=1)
    saved((rain().rain / 3600).drop_attrs(deep=False))
    assert "name its unit with --units" in forecast("a.nc", status=1)
    np.testing.assert_allclose(3600 * forecast("a.nc", "--units=mm/s").rain, EXPECTED, atol=1e-3)


@pytest.mark.parametrize(("unit", "level"), [("K", 340), ("degC", -20)])
def test_values_a_little_beyond_the_range_are_not_clipped(unit, level, forecast):
    found = forecast(saved((rain().rain + level).assign_attrs(units=unit)), scale=Scale(HEAT))
    np.testing.assert_allclose(found.rain, EXPECTED + level, atol=1e-3)


def test_a_model_that_takes_its_resolution_gets_the_files_and_bridges_a_missed_scan(forecast):
    inputs = Channel(TIME_STEP, "min", 0, 60), Channel(PIXEL_SIZE, "km", 0, 8)
    channels, grid = (Channel("rain", "mm/h", 0, 60),), Grid(300, "s", (2, 2), "km")
    for order, step, added in ((1, 1, 5), (1, 3, 15), (-1, 1, 60 * 2 / 8)):
        dataset = rain(8 * step).isel(time=slice(None, None, step)).drop_isel(time=6)
        found = forecast(saved(dataset), scale=Scale(channels, inputs[::order], grid)).rain
        np.testing.assert_allclose(found[0], dataset.rain[-1].roll(x=1) + added, atol=1e-4)
    daily = rain().assign_coords(time=pd.date_range("2026", periods=6))
    assert "time step of 1440 min" in forecast(
        saved(daily), scale=Scale(channels, inputs, grid), status=1
    )
    assert "frames in a row" in forecast(saved(dataset), "--context=3", status=1)


def test_a_forecast_is_never_taken_for_an_observation(forecast, refusal):
    for n in range(6):
        saved(rain().isel(time=[n]), f"radar/{n}.nc")
    first, second = (forecast("radar", output="radar/next.nc") for _ in range(2))
    xr.testing.assert_equal(first, second)
    assert "none of the times" in refusal("score", "--input=radar/next.nc", "--truth=radar")
    assert "is a forecast" in refusal("score", "--input=radar/next.nc", "--truth=radar/next.nc")
    assert "an input" in forecast("radar", output="radar/0.nc", status=1)
    assert "join --input" in forecast("radar", output="radar/next.npy", status=1)
    theirs = rain(8).isel(time=[6, 7]).assign_coords(forecast_reference_time=rain().time[-1].values)
    saved(theirs, "radar/theirs.nc")
    xr.testing.assert_equal(forecast("radar"), first)


def test_xarray_in_gives_xarray_out(forecast):
    model = bbjax.load(exported_drift("model.npz", Scale(RAIN)))
    found = model.forecast((rain().rain / 25.4).assign_attrs(units="in/h"), 2)
    xr.testing.assert_allclose(25.4 * found.reset_coords(drop=True), EXPECTED, atol=1e-4)
    assert found.units == "in/h" and isinstance(model.forecast(rain(), 2), xr.Dataset)


@pytest.mark.parametrize("flags", [(), ("--samples=2", "--thresholds=1", "--resize=8,8")])
def test_a_forecast_passes_a_cf_checker(flags, forecast):
    from compliance_checker.runner import CheckSuite, ComplianceChecker

    dataset = rain(unit="mm").rename(y="lat", x="lon")
    dataset.coords["lat"] = "lat", np.arange(16), {"units": "degrees_north", "bounds": "edges"}
    dataset["edges"] = ("lat", "nv"), np.arange(16)[:, None] + [-0.5, 0.5]
    dataset.lon.attrs["bounds"], dataset.rain.attrs["cell_methods"] = "absent", "time: sum"
    dataset.coords["forecast_period"] = (), 99, {"units": "hours"}
    found = forecast(saved(dataset), *flags, **{"model.spread": 0.1})
    assert found.rain.cell_methods == "time: sum" and found.forecast_period[0] == 5
    CheckSuite.load_all_available_checkers()
    ComplianceChecker.run_checker("next.nc", ["cf:1.8"], 0, "strict", None, None, "cf.json", "json")
    report = json.loads(Path("cf.json").read_text())["cf:1.8"]
    assert [text for check in report["all_priorities"] for text in check["msgs"]] == []


def test_a_failed_write_is_one_line_and_a_killed_ones_leftover_goes(forecast, monkeypatch):
    def full(*_, **__):
        raise RuntimeError("NetCDF: HDF error")

    saved(rain())
    Path(".4194399.next.nc").touch()  # No process has so high a number.
    monkeypatch.setattr(xr.Dataset, "to_netcdf", full)
    assert "cannot write next.nc" in forecast("a.nc", status=1)
    assert sorted(path.name for path in Path().iterdir()) == ["a.nc", "model.npz"]


def scored(cli, forecasts, truth):
    return json.loads(cli("score", f"--input={forecasts}", f"--truth={truth}").out)


def test_forecasts_are_matched_by_their_starts_their_coordinates_and_their_units(cli, refusal):
    observed = rain(12)
    for start in (0, 2, 4):
        one = observed.isel(time=slice(start + 1, start + 4)) + xr.DataArray([1, 2, 3], dims="time")
        saved(
            one.assign_coords(forecast_reference_time=observed.time[start].values), f"in/{start}.nc"
        )
    depths = (observed.rain / 12).assign_attrs(units="mm").transpose("time", "x", "y").sortby("y")
    found = scored(cli, "in", saved(depths))
    assert found["rain mae"]["by_step"] == pytest.approx([1 / 12, 2 / 12, 3 / 12], rel=1e-4)
    numbered = [saved(observed.assign_coords(time=n + np.arange(12.0)), f"{n}.nc") for n in (0, 24)]
    assert "none of the times" in refusal(
        "score", f"--input={numbered[0]}", f"--truth={numbered[1]}"
    )
    curved = observed.assign_coords(lat=40 + observed.y / 99 + 0 * observed.x).drop_vars(["y", "x"])
    upturned = saved(curved.isel(y=slice(None, None, -1)), "b.nc")
    assert scored(cli, saved(curved), upturned)["rain mae"]["mean"] == 0


@pytest.mark.parametrize("names", [("time", "step"), ("init_time", "prediction_timedelta")])
@pytest.mark.parametrize("leads", [[1, 2], [2]])
def test_forecasts_by_start_and_lead_are_scored_when_they_are_valid(names, leads, cli):
    observed = rain(8).rain
    values = [[observed.values[start + lead] + lead for lead in leads] for start in (0, 3)]
    times = observed.time.values[[0, 3]], np.array(leads) * np.timedelta64(5, "m")
    coords = dict(zip(names, times, strict=True))
    forecasts = xr.DataArray(values, coords, (*names, "y", "x"), "rain")
    found = scored(cli, saved(forecasts), saved(observed, "b.nc"))
    assert found["rain mae"]["mean"] == pytest.approx(np.mean(leads))


def test_a_near_time_or_a_cells_number_is_no_match(cli):
    found = scored(cli, saved(rain(14)), saved(rain(14).isel(time=[0, 12]), "hourly.nc"))
    assert (found["absent_frames"], found["rain mae"]["mean"]) == (12, 0)
    cells = rain().assign_coords(lat=40 + rain().y / 99 + 0 * rain().x)
    numbers = dict.fromkeys("yx", np.arange(16))
    up, down = (
        saved(cells.isel(y=slice(None, None, n)).assign_coords(numbers), f"{n}.nc") for n in (1, -1)
    )
    assert scored(cli, up, down)["rain mae"]["mean"] == 0


def test_axes_samples_and_durations_are_matched_by_what_they_are(cli, refusal):
    both = xr.concat([rain(), 2 * rain()], pd.Index([3, 4], name="sample")).drop_vars(["y", "x"])
    ours, theirs = (
        both.rename(y="northing", x="easting").assign_coords(time=("time", n * np.arange(6), unit))
        for n, unit in ((1, {"units": "h"}), (60, {"units": "minutes"}))
    )
    theirs = theirs.isel(sample=[1, 0]).transpose(..., "easting", "northing")
    assert scored(cli, saved(ours), saved(theirs, "b.nc"))["rain mae"]["mean"] == 0
    for name, dataset in {"a.nc": ours, "b.nc": theirs}.items():
        saved(dataset.rename(northing="a", easting="b"), name)
    assert "not the truth's" in refusal("score", "--input=a.nc", "--truth=b.nc")


def test_a_long_depth_is_scored_against_all_that_fell_in_its_period(cli):
    observed = rain(12, unit="mm")
    pairs = observed.rain.coarsen(time=2, coord_func="max").sum().assign_attrs(units="mm")
    assert scored(cli, saved(pairs), saved(observed, "b.nc"))["rain mae"]["mean"] < 1e-6


def test_a_model_stored_with_no_grid_takes_y_down_the_rows(cli):
    with np.load(exported_drift("old.npz", Scale(RAIN))) as archive:
        arrays = dict(archive)
    config = {k: v for k, v in json.loads(str(arrays["config"])).items() if k != "grid"}
    config["videos"] = {"names": [], "digests": [], "spans": {}, "kind": "", "value_range": [0, 1]}
    np.savez("old.npz", **arrays | {"config": json.dumps(config)})
    found = bbjax.load("old.npz").forecast(rain().rain.transpose("time", "x", "y"), 2)
    np.testing.assert_allclose(found.transpose("time", "y", "x"), EXPECTED, atol=1e-4)
