//! The daemon under power cuts and failing disks, replayable from a seed.
