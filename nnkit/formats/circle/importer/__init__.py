"""Translate Circle's and TFLite's operators into core ones."""

from nnkit.support.modules import import_all

import_all("nnkit.formats.circle.importer.ops")
