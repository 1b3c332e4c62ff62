"""A whole feed, from some inputs and some sizes."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import xxhash

from jitort.ir.compiled.signature import Signature
from jitort.ir.errors import Error
from jitort.ir.model_files import ModelFiles
from jitort.ir.program import Settings
from jitort.runtime.session.request import check_known
from jitort.runtime.system.processor import choose_target
from jitort.runtime.values.feeds import admit
from jitort.tools.feeds.dimensions import BATCH, Dimensions, unnamed_first_axes
from jitort.tools.feeds.samples import choose_sizes, make_up, open_dimensions, sizes_in

if TYPE_CHECKING:
    from jitort.tools.feeds.survey import Survey


class Feeder:
    """Makes feeds for one model. It reads the model only if the signature is not given, or something is made up."""

    def __init__(self, source: str | bytes, signature: Signature | None = None) -> None:
        self.source = source
        self.signature = signature or self._survey.signature
        self._known = *self.signature.inputs, *self.signature.overridable

    def feed(self, dims: Mapping[str, int], given: Mapping[str, Any]) -> dict[str, Any]:
        """The given inputs, and the same plausible values every time for the rest."""
        feed = self._admitted(given)
        dimensions = self.dimensions(dims, given)
        sizes = choose_sizes(dimensions.infos, dimensions.asked, feed)
        missing = [info for info in dimensions.infos if info.name not in feed]
        if any("int" in info.type for info in missing):
            sizes = sizes._replace(tables=dimensions.renamed_tables(self._survey.tables))
        feed |= {info.name: make_up(info, sizes) for info in missing}
        return {info.name: feed[info.name] for info in self._known if info.name in feed}

    def dimensions(self, dims: Mapping[str, Any], given: Mapping[str, Any]) -> Dimensions:
        infos = self.signature.inputs
        groups = [[name] for name in open_dimensions(infos)]
        if len(groups) > 1 and any(info.name not in given for info in infos):
            self._survey.samples = self._admitted(given)
            groups = self._survey.equal_dimensions
        return Dimensions(infos, groups, dims)

    def has_dimension(self, name: str) -> bool:
        infos = self.signature.inputs
        return name in open_dimensions(infos) or (name == BATCH and bool(unnamed_first_axes(infos)))

    def sizes(self, dims: Mapping[str, int], given: Mapping[str, Any], feed: Mapping[str, Any]) -> dict[str, int]:
        """Of the open dimensions in the feed that was made from the other two."""
        return sizes_in(self.dimensions(dims, given).infos, feed) | dict(dims)

    @cached_property
    def digest(self) -> str:
        """Of the model and its external data."""
        files = self._survey.files
        return xxhash.xxh3_128_hexdigest("".join(map(files.digest, files.contents)).encode())

    def with_sizes(self, error: Error, feed: Mapping[str, Any]) -> Error:
        """A run's error, with the open sizes: a made-up one may be the cause."""
        sizes = ", ".join(f"{name}={size}" for name, size in sizes_in(self.signature.inputs, feed).items())
        return type(error)(f"{error.cause} (with {sizes})") if sizes else error

    def _admitted(self, given: Mapping[str, Any]) -> dict[str, Any]:
        check_known("input", list(given), self._known)
        return {info.name: admit(info, given[info.name]) for info in self._known if info.name in given}

    @cached_property
    def _survey(self) -> Survey:
        from jitort.tools.feeds.survey import Survey

        return Survey(ModelFiles(self.source), Settings(choose_target().name))
