"""The validation split of a data set that has none."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from falconet.data.records import Sample

VALIDATION_SHARE = 0.15
# Changing this would move photos that existing models were trained on into their validation split.
_SEED = b"falconet validation"


def hold_out(
    samples: Sequence[Sample], digests: Mapping[Path, bytes]
) -> tuple[list[Sample], list[Sample]]:
    """Samples to train on and to validate on, with the same share of each class held out.

    Only contents and labels decide, never names or order. Exact copies stay together, and every
    class keeps a photo to train on. A photo with several labels counts towards its rarest.
    """
    labels: dict[bytes, set[str]] = defaultdict(set)
    for sample in samples:
        if digest := digests[sample.path]:
            labels[digest].update(sample.labels)
    remaining = Counter(name for names in labels.values() for name in names)
    strata = defaultdict(list)
    for digest in sorted(labels, key=lambda digest: hashlib.sha256(_SEED + digest).digest()):
        rarest = min(labels[digest], key=lambda name: (remaining[name], name), default="")
        strata[rarest].append(digest)
    held = set()
    for _, members in sorted(strata.items()):
        wanted = min(max(1, round(VALIDATION_SHARE * len(members))), len(members) - 1)
        for digest in members[:wanted]:
            if all(remaining[name] > 1 for name in labels[digest]):
                remaining.subtract(labels[digest])
                held.add(digest)
    return (
        [sample for sample in samples if digests[sample.path] not in held],
        [sample for sample in samples if digests[sample.path] in held],
    )
