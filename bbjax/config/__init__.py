"""The config keys, with their types, their defaults and their checks."""


def small_frames(variant: str = "") -> dict[str, int]:
    """The `data` on which RTRBM, DTSBN and PGN were published; every smoke run shares one set."""
    counts = {"train_videos": 4000, "validation_videos": 200, "test_videos": 200}
    return {} if variant == "smoke" else {"size": 30, "frames": 100, **counts}
