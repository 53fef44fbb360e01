"""What a run keeps of a user's videos: enough to know them again, and how it split them."""

import collections
import dataclasses
from typing import Any

from bbjax.config.keys import SPLITS
from bbjax.datasets.splits import Span, Spans
from bbjax.datasets.trajectories import Trajectories


@dataclasses.dataclass(frozen=True)
class Manifest:
    """It holds no path outside the videos' own folder, so that they can be moved.

    Attributes:
        names: Each video's file.
        digests: Of each video's stored values.
        spans: The frames of each split.
        kind: The type of the stored values.
        value_range: Those of black and of white.
    """

    names: list[str]
    digests: list[str]
    spans: Spans
    kind: str
    value_range: tuple[float, float]

    @classmethod
    def of(cls, videos: Trajectories, spans: Spans) -> "Manifest":
        names, digests = ([getattr(v, key) for v in videos.items] for key in ("name", "digest"))
        return cls(names, digests, spans, videos.kind, videos.value_range)

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Manifest":
        spans = {split: [Span(*span) for span in part] for split, part in values["spans"].items()}
        limits = tuple(values["value_range"])
        return cls(values["names"], values["digests"], spans, values["kind"], limits)

    def changes(self, videos: Trajectories) -> str:
        """In words; empty if these are the same videos, whatever their names and their order."""
        then, now = (
            collections.Counter(self.digests),
            collections.Counter(v.digest for v in videos.items),
        )
        gone = {
            n
            for n, digest in zip(self.names, self.digests, strict=True)
            if then[digest] > now[digest]
        }
        new = {video.name for video in videos.items if now[video.digest] > then[video.digest]}
        kinds = {"changed": gone & new, "added": new - gone, "removed": gone - new}
        return "; ".join(f"{kind}: {_some(names)}" for kind, names in kinds.items() if names)

    def spans_in(self, videos: Trajectories) -> Spans:
        """The split, for the same videos in any order."""
        places = collections.defaultdict(list)
        for number, video in enumerate(videos.items):
            places[video.digest].append(number)
        moved = [places[digest].pop(0) for digest in self.digests]
        return {
            split: [span._replace(video=moved[span.video]) for span in part]
            for split, part in self.spans.items()
        }

    def frames_before(self, split: str) -> dict[str, int]:
        """For each video's digest, how many of its first frames are in the splits before this."""
        earlier = (span for name in SPLITS[: SPLITS.index(split)] for span in self.spans[name])
        return {self.digests[video]: start + length for video, start, length in earlier}


def _some(names: set[str]) -> str:
    shown = [name if name != "." else "its content" for name in sorted(names)[:3]]
    return ", ".join(shown) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
